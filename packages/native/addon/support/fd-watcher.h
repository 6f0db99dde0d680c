#pragma once

#include <uv.h>

#include <functional>
#include <memory>

#include "support/environment.h"

namespace rdma_rpc {

// Watches a descriptor from the event loop, level-triggered, and makes it non-blocking. It does not own the
// descriptor, which must stay open until Close: declare the watcher after it. It closes itself when the thread ends.
class FdWatcher final : private Resource {
 public:
  // Gets the UV_READABLE and UV_WRITABLE bits; on an error of the descriptor, all that are watched. It runs within a
  // handle scope, and may close or destroy the watcher. What it throws becomes an uncaught exception.
  using Listener = std::function<void(int events)>;

  // Starts by watching for UV_READABLE, and by keeping the process alive.
  FdWatcher(Napi::Env env, int fd, Listener listener);
  ~FdWatcher() override { Close(); }

  // 0 pauses.
  void Watch(int events);
  void KeepProcessAlive(bool keep);
  void Close();

 private:
  static void OnEvents(uv_poll_t* handle, int status, int events);
  void OnTeardown() override { Close(); }

  uv_poll_t* handle_ = nullptr;
  int events_ = 0;
  std::shared_ptr<Listener> listener_;
};

}  // namespace rdma_rpc
