#pragma once

#include <algorithm>
#include <cstdint>

namespace rdma_rpc {

using Nanos = int64_t;

// Decides how long a thread spins before it sleeps, from how its last waits went. Its unit of time is an empty turn
// of the event loop, so that it suits a slow or emulated machine as it does a fast one.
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
    if (waits_to_skip_ > 0 || confidence_ == 0) return 0;
    return std::clamp(3 * usual_wait_, longest_spin() / 2, longest_spin());
  }

  // Most turns run no other work, so the estimate falls fast and rises slowly.
  void RecordTurn(Nanos took) { turn_ += took < turn_ ? (took - turn_) / 4 : std::min(took - turn_, turn_) / 32; }

  // A yield can give a whole time slice to other work, which must not keep happening.
  bool MayYield(Nanos now) const { return now >= next_yield_; }
  void RecordYield(Nanos began, Nanos ended) {
    const Nanos took = ended - began;
    if (took > 5 * longest_spin()) next_yield_ = ended + std::min(kRestPerLoss * took, kLongestRest);
  }

  // Nothing came for longer than is worth spinning.
  void RecordLull() { confidence_ = std::max(confidence_ - 1, 0); }

  // Work came `waited` after a wait began that was allowed to spin for `budget`.
  void RecordWait(Nanos waited, Nanos budget) {
    if (waited <= longest_spin()) {
      usual_wait_ += (waited - usual_wait_) / 4;
      confidence_ = std::min(confidence_ + 2, kFullConfidence);
    } else {
      RecordLull();
    }
    if (budget == 0) {
      if (waits_to_skip_ > 0) --waits_to_skip_;
    } else if (waited <= budget) {
      if (misses_ > 0) --misses_;
    } else if (waited <= budget + 2 * longest_spin()) {
      // Work that comes just after we give up suggests that the peer was waiting for our core.
      misses_ = std::min(misses_ + 2, kMostMisses);
      waits_to_skip_ = (1 << misses_) / 8;
    }
  }

 private:
  static constexpr int kFullConfidence = 4;
  static constexpr int kMostMisses = 11;
  static constexpr int kRestPerLoss = 10;
  static constexpr Nanos kLongestRest = 100'000'000;

  Nanos turn_ = 1'000;
  Nanos usual_wait_ = 0;
  // Falls to zero while work comes too seldom to spin for.
  int confidence_ = kFullConfidence;
  int misses_ = 0;
  int waits_to_skip_ = 0;
  Nanos next_yield_ = 0;
};

}  // namespace rdma_rpc
