#pragma once

#include <functional>
#include <optional>

#include "support/errors.h"

namespace rdma_rpc {

// Runs `work` on the thread pool, then settles a promise with what `finish` returns or with what either throws.
class BackgroundWork final : public Napi::AsyncWorker {
 public:
  using Finish = std::function<Napi::Value(Napi::Env)>;

  static Napi::Value Start(Napi::Env env, std::function<void()> work, Finish finish = ReturnNothing) {
    auto* self = new BackgroundWork(env, std::move(work), std::move(finish));
    self->Queue();
    return self->deferred_.Promise();
  }

 private:
  BackgroundWork(Napi::Env env, std::function<void()> work, Finish finish)
      : AsyncWorker(env, "rdma-rpc"), deferred_(env), work_(std::move(work)), finish_(std::move(finish)) {}

  static Napi::Value ReturnNothing(Napi::Env env) { return env.Undefined(); }

  void Execute() override {
    try {
      work_();
    } catch (const OsError& error) {
      error_ = error;
    }
  }

  void OnOK() override {
    // What it holds goes now, so that whoever awaits the promise can close those objects for good.
    work_ = nullptr;
    try {
      if (error_) throw *error_;
      deferred_.Resolve(finish_(Env()));
    } catch (const OsError& error) {
      deferred_.Reject(ToJavaScript(Env(), error).Value());
    }
  }

  void OnError(const Napi::Error& error) override { deferred_.Reject(error.Value()); }

  const Napi::Promise::Deferred deferred_;
  std::function<void()> work_;
  const Finish finish_;
  std::optional<OsError> error_;
};

}  // namespace rdma_rpc
