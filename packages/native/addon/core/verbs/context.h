#pragma once

#include <fcntl.h>
#include <sys/eventfd.h>

#include "core/support/unique-fd.h"
#include "device.h"
#include "watchable.h"

namespace rdma_rpc::verbs {

// One use of a device by one thread. Closing it closes what was made through it, and nothing of another's.
class Context final : public Watchable {
 public:
  static constexpr const char* kName = "context";

  explicit Context(std::shared_ptr<Device> device) : device_(std::move(device)) {}
  ~Context() override { Release(); }

  ibv_context* raw() const { return device_->context(); }
  const std::shared_ptr<Device>& device() const { return device_; }

  // Those since it was first watched.
  std::vector<AsyncEvent> TakeEvents() {
    return inbox_ ? device_->TakeEvents(inbox_.get()) : std::vector<AsyncEvent>{};
  }

  std::vector<int> Descriptors() override {
    if (!inbox_) {
      // A copy, because a loop can watch a descriptor only once, and a thread may have several contexts.
      async_events_.Reset(fcntl(raw()->async_fd, F_DUPFD_CLOEXEC, 0));
      if (!async_events_) throw OsError("fcntl", errno);
      inbox_.Reset(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
      if (!inbox_) throw OsError("eventfd", errno);
      device_->Subscribe(inbox_.get());
    }
    return {async_events_.get(), inbox_.get()};
  }

 private:
  void Release() override {
    Unwatch();
    if (inbox_) device_->Unsubscribe(inbox_.get());
    inbox_.Reset();
    async_events_.Reset();
    device_.reset();
  }

  std::shared_ptr<Device> device_;
  UniqueFd async_events_;
  UniqueFd inbox_;
};

}  // namespace rdma_rpc::verbs
