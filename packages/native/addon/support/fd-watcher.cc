#include "support/fd-watcher.h"

#include "support/callback.h"
#include "support/errors.h"

namespace rdma_rpc {

FdWatcher::FdWatcher(Napi::Env env, int fd, Listener listener)
    : Resource(Environment::Of(env)), listener_(std::make_shared<Listener>(std::move(listener))) {
  auto handle = std::make_unique<uv_poll_t>();
  if (const int error = uv_poll_init(environment().loop(), handle.get(), fd)) {
    throw OsError("uv_poll_init", error);
  }
  environment().BeginWork();
  handle_ = handle.release();
  handle_->data = this;
  Watch(UV_READABLE);
}

void FdWatcher::Watch(int events) {
  if (handle_ == nullptr || events == events_) return;
  events_ = events;
  uv_poll_start(handle_, events, OnEvents);
}

void FdWatcher::KeepProcessAlive(bool keep) {
  if (handle_ != nullptr) (keep ? uv_ref : uv_unref)(reinterpret_cast<uv_handle_t*>(handle_));
}

void FdWatcher::Close() {
  if (handle_ != nullptr) environment().CloseHandle(std::exchange(handle_, nullptr));
}

void FdWatcher::OnEvents(uv_poll_t* handle, int status, int events) {
  auto* self = static_cast<FdWatcher*>(handle->data);
  if (status < 0) {
    // libuv stops watching after an error, but a socket may still hold data, and its end.
    events = self->events_;
    uv_poll_start(handle, events, OnEvents);
  }
  const std::shared_ptr<Listener> listener = self->listener_;
  RunFromLoop(self->environment().env(), [&] { (*listener)(events); });
}

}  // namespace rdma_rpc
