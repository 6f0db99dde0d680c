#pragma once

#include <napi.h>

#include <functional>
#include <initializer_list>

#include "support/environment.h"

namespace rdma_rpc {

// A JavaScript function that the event loop calls. It is held strongly until Reset, or until the thread ends.
class Callback final : private Resource {
 public:
  // Throws a TypeError unless `function` is one.
  explicit Callback(Napi::Value function);
  ~Callback() override { Reset(); }

  // Needs a handle scope. Anything may have been closed when it returns, this callback too. Microtasks have run by
  // then, except in an EarlyScope. An exception becomes an uncaught one. Does nothing after Reset.
  void Call(std::initializer_list<napi_value> arguments = {}) const;
  void Reset();
  Napi::Env env() const { return env_; }

 private:
  void OnTeardown() override { Reset(); }

  const Napi::Env env_;
  napi_ref function_ = nullptr;
};

// Node's preparations for a callback cost as much as a small call's handler. A thread that waits for one can make them
// beforehand. It must live until its thread ends.
class EarlyScope {
 public:
  explicit EarlyScope(Environment& environment);

  // Runs `work`, which must not throw, and then the microtasks. Needs a handle scope. It does nothing in a worker that
  // is being terminated.
  template <typename Work>
  void Run(Work work) {
    work_ = std::ref(work);
    entrance_.Call();
    work_ = nullptr;
  }

 private:
  static napi_value Enter(napi_env env, napi_callback_info info);
  Napi::Value CreateEntrance();

  Environment& environment_;
  std::function<void()> work_;
  Callback entrance_;
};

// Reports the C++ exception that is being handled as an uncaught JavaScript one.
void ReportCurrentException(napi_env env) noexcept;

// For libuv's callbacks: gives `work` a handle scope, and lets no exception unwind into C.
template <typename Work>
void RunFromLoop(napi_env env, Work&& work) noexcept {
  napi_handle_scope scope;
  if (napi_open_handle_scope(env, &scope) != napi_ok) return;
  try {
    work();
  } catch (...) {
    ReportCurrentException(env);
  }
  napi_close_handle_scope(env, scope);
}

}  // namespace rdma_rpc
