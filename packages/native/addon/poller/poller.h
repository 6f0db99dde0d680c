#pragma once

#include <uv.h>

#include <memory>
#include <vector>

#include "poller/spin-policy.h"
#include "support/callback.h"
#include "support/environment.h"

namespace rdma_rpc {

enum class PollMode { kAdaptive, kBusy, kEvent };

// From 'adaptive', 'busy' or 'event'.
PollMode ParsePollMode(Napi::Value value);

class Poller;

// A ring or completion queue that can be checked without a system call. It is either active, and polled in turn, or
// armed, and costs nothing until its own FdWatcher calls Activate. Own it through std::shared_ptr: the poller holds it
// while it is active, so that it survives being closed from inside Poll. The poller never keeps the process alive.
class PollSource : public std::enable_shared_from_this<PollSource> {
 public:
  virtual ~PollSource() = default;

  // Has the source polled soon, never from within this call. Call it to begin, when the descriptor fires, and after
  // each send, since an answer is then likely. It costs two stores when the source is active already.
  void Activate() {
    has_activity_ = true;
    if (!active_) JoinActive();
  }
  // None of the methods below is called after this. Safe from inside them.
  void StopPolling() { stopped_ = true; }
  bool stopped() const { return stopped_; }

 protected:
  PollSource(Napi::Env env, PollMode mode);

  // Handles a bounded amount of what is ready, and returns whether there was any. It runs within a handle scope, may
  // call JavaScript, and is called again after it returns true.
  virtual bool Poll() = 0;
  // Makes the next event fire the descriptor. A Poll follows, for what came in between.
  virtual void Arm() = 0;
  // The source is being polled again, so wake-ups are wasted. It may run inside Activate.
  virtual void Disarm() {}
  // Tells a peer on this host which core this thread is on, and returns whether the peer is awake on the same one.
  virtual bool SharesCore(int) { return false; }
  // Says that this thread has just woken another on this host.
  void NoteWakeUp();

 private:
  friend class Poller;

  void JoinActive();

  Poller& poller_;
  const PollMode mode_;
  bool active_ = false;
  bool stopped_ = false;
  // Something happened since the poller last looked at the clock for this source.
  bool has_activity_ = false;
  Nanos last_activity_ = 0;
};

// Polls the active sources of one thread, just before its event loop would sleep.
class Poller final : private Resource {
 public:
  explicit Poller(Environment& environment);

 private:
  friend class PollSource;

  void Add(std::shared_ptr<PollSource> source);
  void Run();
  bool LoopHasWork();
  Nanos Spin(Nanos start);
  bool Await(Nanos& now, Nanos end);
  bool PollAll();
  bool PollUntilOneWorks();
  bool PollOne(PollSource& source);
  void BeginWait(Nanos now);
  bool FindPeerOnCore();
  void YieldCore();
  void ArmIdleSources(Nanos now);
  bool ShouldArm(const PollSource& source, Nanos now) const;
  bool WantsToSpin(Nanos now) const;
  void OnTeardown() override;

  EarlyScope scope_;
  uv_prepare_t* before_sleep_;
  // Runs only to keep the event loop from sleeping.
  uv_idle_t* stay_awake_;
  std::vector<std::shared_ptr<PollSource>> active_;
  SpinPolicy policy_;
  // When Run last returned with sources still active and nothing else to do, else 0.
  Nanos yielded_at_ = 0;
  Nanos wait_began_ = 0;
  Nanos wait_budget_ = 0;
  // Whether a poll has come back empty since the wait began. Work that was there at once says nothing about spinning.
  bool waited_ = false;
  bool shares_core_ = false;
  // Until that peer answers, nothing tells which core it was woken on.
  bool has_woken_peer_ = false;
};

}  // namespace rdma_rpc
