#include <napi.h>

#include "support/binding.h"
#include "support/environment.h"

namespace {

Napi::Object Init(Napi::Env env, Napi::Object exports) {
  rdma_rpc::Environment::Install(env);
  rdma_rpc::Binding::ExportAll(env, exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(rdma_rpc, Init)
