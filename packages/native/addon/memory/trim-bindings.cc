#include <malloc.h>

#include "support/module.h"

namespace rdma_rpc {
namespace {

// glibc keeps freed memory that lies between blocks in use. This returns its pages to the kernel.
void TrimFreeMemory(const Napi::CallbackInfo&) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

const Module kModule([](Napi::Env, Napi::Object exports) { Export<TrimFreeMemory>(exports, "trimFreeMemory"); });

}  // namespace
}  // namespace rdma_rpc
