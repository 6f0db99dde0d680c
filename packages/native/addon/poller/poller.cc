#include "poller/poller.h"

#include <sched.h>

#include <string>

namespace rdma_rpc {
namespace {

Nanos Now() { return static_cast<Nanos>(uv_hrtime()); }

void RelaxCpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

PollMode ParsePollMode(Napi::Value value) {
  const std::string name = value.As<Napi::String>();
  if (name == "adaptive") return PollMode::kAdaptive;
  if (name == "busy") return PollMode::kBusy;
  if (name == "event") return PollMode::kEvent;
  throw Napi::TypeError::New(value.Env(), "poll must be 'adaptive', 'busy' or 'event'.");
}

PollSource::PollSource(Napi::Env env, PollMode mode) : poller_(Environment::Of(env).Singleton<Poller>()), mode_(mode) {}

void PollSource::JoinActive() {
  if (stopped_) return;
  active_ = true;
  Disarm();
  poller_.Add(shared_from_this());
}

void PollSource::NoteWakeUp() { poller_.has_woken_peer_ = true; }

Poller::Poller(Environment& environment)
    : Resource(environment), scope_(environment), before_sleep_(new uv_prepare_t), stay_awake_(new uv_idle_t) {
  environment.BeginWork();
  uv_prepare_init(environment.loop(), before_sleep_);
  uv_unref(reinterpret_cast<uv_handle_t*>(before_sleep_));
  before_sleep_->data = this;
  environment.BeginWork();
  uv_idle_init(environment.loop(), stay_awake_);
  uv_unref(reinterpret_cast<uv_handle_t*>(stay_awake_));
}

void Poller::OnTeardown() {
  environment().CloseHandle(before_sleep_);
  environment().CloseHandle(stay_awake_);
  std::exchange(active_, {}).clear();
}

void Poller::Add(std::shared_ptr<PollSource> source) {
  if (environment().ending()) return;
  if (active_.empty()) {
    uv_prepare_start(before_sleep_, [](uv_prepare_t* handle) { static_cast<Poller*>(handle->data)->Run(); });
    // Another prepare callback may be the caller, and ours would then first run after the sleep.
    uv_idle_start(stay_awake_, [](uv_idle_t*) {});
  }
  active_.push_back(std::move(source));
}

void Poller::Run() {
  // Stopped first, so that uv_backend_timeout tells of the others' work alone.
  uv_idle_stop(stay_awake_);
  const Nanos start = Now();
  if (yielded_at_ != 0) policy_.RecordTurn(start - yielded_at_);
  shares_core_ = FindPeerOnCore();
  RunFromLoop(environment().env(), [&] { ArmIdleSources(Spin(start)); });
  const bool loop_has_work = LoopHasWork();
  if ((loop_has_work || !active_.empty()) && (shares_core_ || has_woken_peer_)) YieldCore();
  if (active_.empty() || start - wait_began_ > policy_.longest_spin()) has_woken_peer_ = false;
  if (active_.empty()) {
    uv_prepare_stop(before_sleep_);
    yielded_at_ = 0;
    // The loop works out how long to sleep from its own clock, which stood still meanwhile.
    uv_update_time(environment().loop());
  } else {
    uv_idle_start(stay_awake_, [](uv_idle_t*) {});
    // Only an empty turn is a measure of the machine.
    yielded_at_ = loop_has_work ? 0 : Now();
  }
}

// True once JavaScript has queued an immediate, begun I/O or closed a handle.
bool Poller::LoopHasWork() { return uv_backend_timeout(environment().loop()) == 0; }

// Returns the time at which it stopped.
Nanos Poller::Spin(Nanos start) {
  const Nanos slice_end = start + policy_.busy_slice();
  // Spinning would only hold that work up, and the next turn polls again.
  Nanos quiet_end = LoopHasWork() ? start : start + policy_.quiet_slice();
  bool has_sent = std::any_of(active_.begin(), active_.end(), [](const auto& source) { return source->has_activity_; });
  bool was_quiet = false;
  for (Nanos now = start;; has_sent = false) {
    Nanos polled_at = now;
    const bool awaited_peer = std::exchange(has_woken_peer_, false);
    const bool worked = was_quiet ? Await(polled_at, std::min(quiet_end, slice_end)) : PollAll();
    was_quiet = !worked;
    has_woken_peer_ |= awaited_peer && !worked;
    now = Now();
    if (worked) {
      if (waited_) policy_.RecordWait(polled_at - wait_began_, wait_budget_);
      BeginWait(now);
      quiet_end = now + policy_.quiet_slice();
      if (LoopHasWork()) return now;
    } else {
      if (has_sent) {
        if (now - wait_began_ > policy_.longest_spin()) policy_.RecordWait(now - wait_began_, wait_budget_);
        BeginWait(now);
      }
      waited_ = true;
      if (shares_core_ || now >= quiet_end || !WantsToSpin(now)) return now;
    }
    if (now >= slice_end) return now;
  }
}

// Polls until a source works, which it returns, or until spinning is to end. Leaves `now` at the time of the last poll.
bool Poller::Await(Nanos& now, Nanos end) {
  bool worked = false;
  scope_.Run([&] {
    do {
      RelaxCpu();
      worked = PollUntilOneWorks();
    } while (!worked && (now = Now()) < end && WantsToSpin(now));
  });
  return worked;
}

bool Poller::FindPeerOnCore() {
  const int core = sched_getcpu();
  bool found = false;
  for (const auto& source : active_) found |= !source->stopped_ && source->SharesCore(core);
  return found;
}

// A peer on this core would otherwise wait for the scheduler's next tick. Unlike sleeping, this leaves both threads
// runnable, which is what makes the scheduler move one of them away.
void Poller::YieldCore() {
  const Nanos began = Now();
  if (!policy_.MayYield(began)) return;
  sched_yield();
  policy_.RecordYield(began, Now());
}

bool Poller::PollAll() {
  bool worked = false;
  // By index, because JavaScript may activate more sources meanwhile. Only ArmIdleSources removes any.
  for (size_t index = 0; index < active_.size(); ++index) worked |= PollOne(*active_[index]);
  return worked;
}

// So that its microtasks run before the next source's callback, as they do after any other.
bool Poller::PollUntilOneWorks() {
  for (size_t index = 0; index < active_.size(); ++index) {
    if (PollOne(*active_[index])) return true;
  }
  return false;
}

bool Poller::PollOne(PollSource& source) {
  bool worked = false;
  try {
    worked = !source.stopped_ && source.Poll();
  } catch (...) {
    ReportCurrentException(environment().env());
  }
  source.has_activity_ |= worked;
  return worked;
}

void Poller::BeginWait(Nanos now) {
  wait_began_ = now;
  wait_budget_ = policy_.Budget();
  waited_ = false;
}

bool Poller::WantsToSpin(Nanos now) const {
  const bool within_budget = now - wait_began_ < wait_budget_;
  for (const auto& source : active_) {
    if (source->mode_ == PollMode::kBusy || (within_budget && source->mode_ == PollMode::kAdaptive)) return true;
  }
  return false;
}

bool Poller::ShouldArm(const PollSource& source, Nanos now) const {
  if (source.mode_ != PollMode::kAdaptive) return source.mode_ == PollMode::kEvent;
  // While the thread spins for others, polling one more source is far cheaper than waking it.
  return now - wait_began_ >= wait_budget_ || now - source.last_activity_ > 4 * policy_.longest_spin();
}

void Poller::ArmIdleSources(Nanos now) {
  for (size_t index = 0; index < active_.size();) {
    PollSource& source = *active_[index];
    if (std::exchange(source.has_activity_, false)) source.last_activity_ = now;
    bool leaves = source.stopped_;
    if (!leaves && waited_ && ShouldArm(source, now)) {
      source.Arm();
      leaves = !PollOne(source) && !source.has_activity_;
      if (!leaves) {
        if (!source.stopped_) source.Disarm();
        BeginWait(now = Now());
      }
    }
    if (leaves) {
      source.active_ = false;
      std::swap(active_[index], active_.back());
      // Its destructor may run here, and must find the list whole.
      const std::shared_ptr<PollSource> removed = std::move(active_.back());
      active_.pop_back();
    } else {
      ++index;
    }
  }
}

}  // namespace rdma_rpc
