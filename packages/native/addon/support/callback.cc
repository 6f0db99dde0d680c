#include "support/callback.h"

namespace rdma_rpc {
namespace {

void ReportPendingException(napi_env env) {
  bool pending = false;
  napi_value error;
  if (napi_is_exception_pending(env, &pending) != napi_ok || !pending) return;
  // In a worker that is being terminated this fails, and nobody is left to tell.
  if (napi_get_and_clear_last_exception(env, &error) == napi_ok) napi_fatal_exception(env, error);
}

}  // namespace

Callback::Callback(Napi::Value function) : Resource(Environment::Of(function.Env())), env_(function.Env()) {
  if (!function.IsFunction()) throw Napi::TypeError::New(env_, "Expected a function.");
  NAPI_THROW_IF_FAILED_VOID(env_, napi_create_reference(env_, function, 1, &function_));
}

void Callback::Call(std::initializer_list<napi_value> arguments) const {
  const napi_env env = env_;
  napi_value function;
  if (function_ == nullptr || napi_get_reference_value(env, function_, &function) != napi_ok) return;
  // The receiver is the async resource. A new one starts without what AsyncLocalStorage.enterWith left on the last.
  napi_value receiver = function;
  const bool has_scope = environment().in_early_scope_;
  if (!has_scope && napi_create_object(env, &receiver) != napi_ok) return;
  const napi_status status =
      has_scope ? napi_call_function(env, receiver, function, arguments.size(), arguments.begin(), nullptr)
                : napi_make_callback(env, nullptr, receiver, function, arguments.size(), arguments.begin(), nullptr);
  if (status != napi_ok) ReportPendingException(env);
}

void Callback::Reset() {
  if (function_ != nullptr) napi_delete_reference(env_, std::exchange(function_, nullptr));
}

EarlyScope::EarlyScope(Environment& environment) : environment_(environment), entrance_(CreateEntrance()) {}

Napi::Value EarlyScope::CreateEntrance() {
  const Napi::Env env = environment_.env();
  napi_value entrance;
  const napi_status status = napi_create_function(env, "poll", NAPI_AUTO_LENGTH, Enter, this, &entrance);
  NAPI_THROW_IF_FAILED(env, status, Napi::Value());
  return {env, entrance};
}

napi_value EarlyScope::Enter(napi_env env, napi_callback_info info) {
  void* data;
  if (napi_get_cb_info(env, info, nullptr, nullptr, nullptr, &data) != napi_ok) return nullptr;
  auto& scope = *static_cast<EarlyScope*>(data);
  // A debugger or a stack trace can get at the function, and a call from there must find nothing to do.
  const std::function<void()> work = std::exchange(scope.work_, nullptr);
  if (!work) return nullptr;
  scope.environment_.in_early_scope_ = true;
  work();
  scope.environment_.in_early_scope_ = false;
  return nullptr;
}

void ReportCurrentException(napi_env env) noexcept {
  try {
    throw;
  } catch (const Napi::Error& error) {
    if (!error.IsEmpty()) napi_throw(env, error.Value());
  } catch (const std::exception& error) {
    napi_throw_error(env, nullptr, error.what());
  } catch (...) {
    napi_throw_error(env, nullptr, "The addon of rdma-rpc failed for an unknown reason.");
  }
  ReportPendingException(env);
}

}  // namespace rdma_rpc
