#pragma once

#include <napi.h>
#include <uv.h>

#include <memory>
#include <unordered_map>
#include <unordered_set>

namespace rdma_rpc {

class Resource;

// The addon's state for one thread. A worker may be terminated at any time, so everything that holds a libuv handle
// or must be undone in order is a Resource, and the thread ends only once every handle has closed.
class Environment {
 public:
  static void Install(Napi::Env env);
  static Environment& Of(Napi::Env env) { return *env.GetInstanceData<Environment>(); }

  Napi::Env env() const { return env_; }
  uv_loop_t* loop() const { return loop_; }
  // JavaScript can no longer be called.
  bool ending() const { return ending_; }

  // This thread's one T, made at first use as T(Environment&).
  template <typename T>
  T& Singleton() {
    static char key;
    std::shared_ptr<void>& slot = singletons_[&key];
    if (!slot) slot = std::make_shared<T>(*this);
    return *static_cast<T*>(slot.get());
  }

  // Keeps the thread from ending in between, as a libuv handle needs until its close callback.
  void BeginWork() { ++unfinished_; }
  void EndWork();

  // Closes and deletes a handle that was made with `new` and counted with BeginWork.
  template <typename UvHandle>
  void CloseHandle(UvHandle* handle) {
    handle->data = this;
    uv_close(reinterpret_cast<uv_handle_t*>(handle), [](uv_handle_t* closed) {
      auto* environment = static_cast<Environment*>(closed->data);
      delete reinterpret_cast<UvHandle*>(closed);
      environment->EndWork();
    });
  }

 private:
  friend class Resource;
  friend class Callback;
  friend class EarlyScope;

  explicit Environment(Napi::Env env) : env_(env) {}
  void TearDown();

  const Napi::Env env_;
  uv_loop_t* loop_ = nullptr;
  napi_async_cleanup_hook_handle cleanup_hook_ = nullptr;
  bool ending_ = false;
  bool in_early_scope_ = false;
  size_t unfinished_ = 0;
  std::unordered_set<Resource*> resources_;
  std::unordered_map<const void*, std::shared_ptr<void>> singletons_;
};

// Something that is told when its thread ends. Make and destroy it on that thread.
class Resource {
 public:
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;

 protected:
  explicit Resource(Environment& environment) : environment_(environment) { environment.resources_.insert(this); }
  virtual ~Resource() {
    if (!torn_down_) environment_.resources_.erase(this);
  }

  // Runs at most once, in no order among resources, and before the finalizers. It may destroy resources, itself too.
  virtual void OnTeardown() = 0;
  Environment& environment() const { return environment_; }

 private:
  friend class Environment;

  Environment& environment_;
  bool torn_down_ = false;
};

}  // namespace rdma_rpc
