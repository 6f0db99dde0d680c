#pragma once

#include <algorithm>
#include <cstdint>

namespace rdma_rpc {

using Nanos = int64_t;

// Decides how long a thread spins before it sleeps, from how its last waits went. Its unit of time is an empty turn
// of the event loop, so that it suits a slow or emulated machine as it does a fast one.
//
// Spinning draws on an allowance, which quick answers and passing time refill. When that runs out the thread rests: it
// sleeps at once. The length of a wait that was slept through includes the wake-ups of both ends, so it cannot show
// whether spinning would pay. A rest therefore ends with a trial, whose spins outlast the peer's wake-up.
class SpinPolicy {
 public:
  // How long a spin that finds nothing goes on before the event loop gets a turn.
  Nanos quiet_slice() const { return 8 * turn_; }
  // The same under load, where a turn finds its caches cold, and so costs several times its usual price.
  Nanos busy_slice() const { return 500'000; }
  // Past this, the cost of waking up is small beside the wait.
  Nanos longest_spin() const { return std::clamp<Nanos>(100 * turn_, 200'000, 4'000'000); }

  // How long the wait that begins now may spin.
  Nanos Budget() const {
    if (state_ == State::kResting) return 0;
    return std::clamp(3 * usual_wait_, longest_spin() / 2, longest_expected_wait());
  }

  // Most turns run no other work, so the estimate falls fast and rises slowly.
  void RecordTurn(Nanos took) { turn_ += took < turn_ ? (took - turn_) / 4 : std::min(took - turn_, turn_) / 32; }

  // A yield can give a whole time slice to other work, which must not keep happening.
  bool MayYield(Nanos now) const { return now >= next_yield_; }
  void RecordYield(Nanos began, Nanos ended) {
    const Nanos took = ended - began;
    if (took > 5 * longest_spin()) next_yield_ = ended + std::min(kPausePerLoss * took, kLongestYieldPause);
  }

  // A wait that was allowed to spin for `budget` ended after `waited`.
  void RecordWait(Nanos waited, Nanos budget) {
    if (waited <= longest_expected_wait()) usual_wait_ += (waited - usual_wait_) / 4;
    lulls_ = waited > longest_wake_ups() ? std::min(lulls_ + 1, kLullsBeforeRest) : 0;
    const Nanos earned = waited <= budget ? longest_spin() - waited : waited / kTimePerAllowance - budget;
    spent_ = std::clamp<Nanos>(spent_ - earned, 0, allowance());

    if (spent_ == allowance() || lulls_ == kLullsBeforeRest) {
      state_ = State::kResting;
    } else if (state_ == State::kResting) {
      if (spent_ == 0 && lulls_ == 0) state_ = State::kTrial;
    } else if (waited <= longest_spin() / 2) {
      state_ = State::kSpinning;
    }
  }

 private:
  enum class State { kSpinning, kResting, kTrial };

  // Spins that never pay take about one part in this many of the thread's time.
  static constexpr int kTimePerAllowance = 16;
  static constexpr int kLullsBeforeRest = 4;
  static constexpr int kPausePerLoss = 10;
  static constexpr Nanos kLongestYieldPause = 100'000'000;

  Nanos allowance() const { return 8 * longest_spin(); }
  // What both ends' wake-ups can add to a wait, on a virtual machine whose host is busy. A longer wait is a lull.
  Nanos longest_wake_ups() const { return 4 * longest_spin(); }
  Nanos longest_expected_wait() const { return state_ == State::kSpinning ? longest_spin() : longest_wake_ups(); }

  State state_ = State::kSpinning;
  Nanos turn_ = 1'000;
  Nanos usual_wait_ = 0;
  // Of the allowance.
  Nanos spent_ = 0;
  // In a row.
  int lulls_ = 0;
  Nanos next_yield_ = 0;
};

}  // namespace rdma_rpc
