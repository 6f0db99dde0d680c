// Plays calls between two threads that follow the spin policy, on a simulated clock.
// Arguments: phases of `calls,pause,wake-up,cores`, with times in microseconds. For each it prints a line: the median
// round trip in microseconds, and the share of the time that the server spent spinning.
#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

#include "poller/spin-policy.h"

using rdma_rpc::Nanos;

namespace {

constexpr Nanos kMicrosecond = 1000;

struct Machine {
  Nanos wake_up;
  int cores;
};

class End {
 public:
  Nanos spun = 0;

  void BeginWait(Nanos now) {
    began_ = now;
    budget_ = policy_.Budget();
  }

  // Returns when this end has handled what `peer` sent at `sent`.
  Nanos Receive(Nanos sent, const End& peer, Machine machine) {
    // On one core it runs only once the peer has stopped spinning.
    Nanos now = machine.cores == 1 ? sent + peer.budget_ : sent;
    spun += std::min(now - began_, budget_);
    if (now - began_ > budget_ || machine.cores == 1) now += machine.wake_up * (75 + random_() % 50) / 100;
    policy_.RecordWait(now - began_, budget_);
    return now + kMicrosecond;
  }

  // The poller ends a long wait for nothing when its thread next sends.
  void Pause(Nanos length) {
    if (length > policy_.longest_spin()) policy_.RecordWait(length, policy_.Budget());
  }

 private:
  rdma_rpc::SpinPolicy policy_;
  std::minstd_rand random_;
  Nanos began_ = 0;
  Nanos budget_ = 0;
};

}  // namespace

int main(int count, char** phases) {
  End client, server;
  Nanos now = 0;
  for (int phase = 1; phase < count; phase++) {
    int calls, pause, wake_up, cores;
    if (sscanf(phases[phase], "%d,%d,%d,%d", &calls, &pause, &wake_up, &cores) != 4) return 1;
    const Machine machine{wake_up * kMicrosecond, cores};
    const Nanos start = now;
    std::vector<Nanos> round_trips;
    server.spun = 0;
    while (calls-- > 0) {
      client.Pause(pause * kMicrosecond);
      const Nanos called = now + pause * kMicrosecond;
      client.BeginWait(called);
      const Nanos answered = server.Receive(called, client, machine);
      server.BeginWait(answered);
      now = client.Receive(answered, server, machine);
      round_trips.push_back(now - called);
    }
    std::sort(round_trips.begin(), round_trips.end());
    printf("%f %f\n", 1.0 * round_trips[round_trips.size() / 2] / kMicrosecond, 1.0 * server.spun / (now - start));
  }
}
