#pragma once

#include "support/callback.h"
#include "support/fd-watcher.h"
#include "verbs-object.h"

namespace rdma_rpc::verbs {

// Something with events. JavaScript is told that there may be some, and takes them itself, so that no native loop is
// ever running while user code closes things.
class Watchable : public VerbsObject {
 public:
  static constexpr const char* kName = "context, completion queue or event channel";

  // The listener is held strongly until Unwatch or Close.
  void Watch(Napi::Value listener, bool keep_process_alive) {
    Unwatch();
    listener_ = std::make_unique<Callback>(listener);
    for (const int fd : Descriptors()) {
      auto watcher = std::make_unique<FdWatcher>(listener.Env(), fd, [this](int) {
        OnReadable();
        listener_->Call();
      });
      watcher->KeepProcessAlive(keep_process_alive);
      watchers_.push_back(std::move(watcher));
    }
  }

  // Must precede the closing of the descriptors, so Release and the destructor of each subclass call it.
  void Unwatch() {
    watchers_.clear();
    listener_.reset();
  }

 protected:
  virtual std::vector<int> Descriptors() = 0;
  virtual void OnReadable() {}

 private:
  std::vector<std::unique_ptr<FdWatcher>> watchers_;
  std::unique_ptr<Callback> listener_;
};

}  // namespace rdma_rpc::verbs
