#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "core/memory/mask.h"
#include "support/binding.h"

namespace rdma_rpc {
namespace {

long SetAffinity(const ProcessorMask& processors) {
  return syscall(SYS_sched_setaffinity, 0, sizeof processors.words, processors.words);
}

// Sets both the affinity and the memory policy of the calling thread, or neither.
BINDING(void, bindThreadToNode) {
  NodeMask nodes;
  nodes.Add(arguments[0].As<Napi::Number>(), "set_mempolicy");
  ProcessorMask processors;
  const auto list = arguments[1].As<Napi::Array>();
  for (uint32_t index = 0; index < list.Length(); index++) {
    processors.Add(list.Get(index).As<Napi::Number>(), "sched_setaffinity");
  }
  const int policy = arguments[2].As<Napi::Boolean>().Value() ? MPOL_BIND : MPOL_PREFERRED;

  ProcessorMask before;
  CheckSystem("sched_getaffinity", syscall(SYS_sched_getaffinity, 0, sizeof before.words, before.words));
  CheckSystem("sched_setaffinity", SetAffinity(processors));
  if (syscall(SYS_set_mempolicy, policy, nodes.words, NodeMask::kMaxNode) == 0) return;
  const int error = errno;
  SetAffinity(before);
  throw OsError("set_mempolicy", error);
}

}  // namespace
}  // namespace rdma_rpc
