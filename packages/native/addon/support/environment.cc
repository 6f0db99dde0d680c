#include "support/environment.h"

namespace rdma_rpc {

void Environment::Install(Napi::Env env) {
  auto* environment = new Environment(env);
  env.SetInstanceData(environment);
  NAPI_THROW_IF_FAILED_VOID(env, napi_get_uv_event_loop(env, &environment->loop_));
  const auto hook = [](napi_async_cleanup_hook_handle, void* self) { static_cast<Environment*>(self)->TearDown(); };
  NAPI_THROW_IF_FAILED_VOID(env, napi_add_async_cleanup_hook(env, hook, environment, &environment->cleanup_hook_));
}

void Environment::TearDown() {
  BeginWork();
  ending_ = true;
  while (!resources_.empty()) {
    Resource* resource = resources_.extract(resources_.begin()).value();
    resource->torn_down_ = true;
    resource->OnTeardown();
  }
  EndWork();
}

void Environment::EndWork() {
  if (--unfinished_ > 0 || !ending_ || cleanup_hook_ == nullptr) return;
  napi_remove_async_cleanup_hook(std::exchange(cleanup_hook_, nullptr));
}

}  // namespace rdma_rpc
