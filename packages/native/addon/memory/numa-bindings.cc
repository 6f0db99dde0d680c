#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstdint>

#include "support/errors.h"
#include "support/module.h"

namespace rdma_rpc {
namespace {

// A set of processors or nodes, as the kernel takes it.
template <uint32_t kBits>
struct Mask {
  static constexpr uint32_t kWordBits = sizeof(unsigned long) * CHAR_BIT;

  void Add(Napi::Value member, const char* syscall) {
    const uint32_t bit = member.As<Napi::Number>().Uint32Value();
    if (bit >= kBits) throw SystemError(member.Env(), syscall, EINVAL);
    words[bit / kWordBits] |= 1UL << (bit % kWordBits);
  }

  unsigned long words[kBits / kWordBits] = {};
};

// The most that Linux can be built for.
constexpr uint32_t kMaxProcessors = 8192;
constexpr uint32_t kMaxNodes = 1024;

long SetAffinity(const Mask<kMaxProcessors>& processors) {
  return syscall(SYS_sched_setaffinity, 0, sizeof processors.words, processors.words);
}

// Sets both the affinity and the memory policy of the calling thread, or neither.
void BindThread(const Napi::CallbackInfo& info) {
  const Napi::Env env = info.Env();
  Mask<kMaxNodes> nodes;
  nodes.Add(info[0], "set_mempolicy");
  Mask<kMaxProcessors> processors;
  const auto list = info[1].As<Napi::Array>();
  for (uint32_t index = 0; index < list.Length(); index++) processors.Add(list.Get(index), "sched_setaffinity");
  const int policy = info[2].As<Napi::Boolean>().Value() ? MPOL_BIND : MPOL_PREFERRED;

  Mask<kMaxProcessors> before;
  CheckSystem(env, "sched_getaffinity", syscall(SYS_sched_getaffinity, 0, sizeof before.words, before.words));
  CheckSystem(env, "sched_setaffinity", SetAffinity(processors));
  // The kernel reads one bit fewer than it is told.
  if (syscall(SYS_set_mempolicy, policy, nodes.words, kMaxNodes + 1UL) == 0) return;
  const int error = errno;
  SetAffinity(before);
  throw SystemError(env, "set_mempolicy", error);
}

const Module kModule([](Napi::Env, Napi::Object exports) { Export<BindThread>(exports, "bindThreadToNode"); });

}  // namespace
}  // namespace rdma_rpc
