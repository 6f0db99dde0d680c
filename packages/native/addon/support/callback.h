#pragma once

#include <napi.h>

#include <initializer_list>

#include "support/environment.h"

namespace rdma_rpc {

// A JavaScript function that the event loop calls. It is held strongly until Reset, or until the thread ends.
class Callback final : private Resource {
 public:
  // Throws a TypeError unless `function` is one.
  explicit Callback(Napi::Value function);
  ~Callback() override { Reset(); }

  // Needs a handle scope. Microtasks run before it returns, so anything may have been closed by then, this callback
  // too. An exception becomes an uncaught one. Does nothing after Reset.
  void Call(std::initializer_list<napi_value> arguments = {}) const;
  void Reset();
  Napi::Env env() const { return env_; }

 private:
  void OnTeardown() override { Reset(); }

  const Napi::Env env_;
  napi_ref function_ = nullptr;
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
