#include "core/verbs/availability.h"
#if RDMA_RPC_HAS_VERBS

#include "arguments.h"
#include "core/verbs/memory-window.h"
#include "memory/mapping-bindings.h"
#include "support/background-work.h"

namespace rdma_rpc::verbs {
namespace {

BINDING(Napi::Value, createProtectionDomain) {
  return Wrap(arguments.Env(), std::make_shared<ProtectionDomain>(Unwrap<Context>(arguments[0], "ibv_alloc_pd")));
}

std::function<std::shared_ptr<ibv_mr>()> Registration(const ProtectionDomain& domain, Arguments arguments) {
  return [pd = domain.raw(), mapping = MappingOf(arguments[1]), offset = To<size_t>(arguments[2]),
          length = To<size_t>(arguments[3]),
          access = To<int>(arguments[4])] { return Register(pd, mapping, offset, length, access); };
}

Napi::Value DescribeRegion(Napi::Env env, ProtectionDomain& domain, std::shared_ptr<ibv_mr> mr) {
  Fields fields(env);
  fields("addr", Napi::BigInt::New(env, uint64_t{reinterpret_cast<uintptr_t>(mr->addr)}));
  fields("kernelHandle", mr->handle)("lkey", mr->lkey)("rkey", mr->rkey);
  return fields("handle", Wrap(env, std::make_shared<MemoryRegion>(domain, std::move(mr))));
}

BINDING(Napi::Value, registerNow) {
  auto& domain = Unwrap<ProtectionDomain>(arguments[0], "ibv_reg_mr");
  return DescribeRegion(arguments.Env(), domain, Registration(domain, arguments)());
}

BINDING(Napi::Value, registerInBackground) {
  const auto domain = Share(Unwrap<ProtectionDomain>(arguments[0], "ibv_reg_mr"));
  const auto mr = std::make_shared<std::shared_ptr<ibv_mr>>();
  return BackgroundWork::Start(
      arguments.Env(), [mr, registration = Registration(*domain, arguments)] { *mr = registration(); },
      [mr, domain](Napi::Env env) {
        auto registered = std::move(*mr);
        if (!domain->is_open()) throw OsError("ibv_reg_mr", EBADF, "the protection domain is closed");
        return DescribeRegion(env, *domain, std::move(registered));
      });
}

BINDING(Napi::Value, deregisterInBackground) {
  const auto mr = std::make_shared<std::shared_ptr<ibv_mr>>();
  if (UnwrapAny(arguments[0]).is_open()) {
    auto& region = Unwrap<MemoryRegion>(arguments[0], "ibv_dereg_mr");
    *mr = region.raw();
    std::vector<uint32_t> closed;
    region.Close(closed);
  }
  return BackgroundWork::Start(arguments.Env(), [mr] { mr->reset(); });
}

BINDING(Napi::Value, createWindow) {
  const Napi::Env env = arguments.Env();
  const auto window = std::make_shared<MemoryWindow>(Unwrap<QueuePair>(arguments[0], "ibv_alloc_mw"));
  return Fields(env)("handle", Wrap(env, window))("kernelHandle", window->kernel_handle())("rkey", window->rkey());
}

BINDING(uint32_t, postBind) {
  auto& window = Unwrap<MemoryWindow>(arguments[0], "ibv_post_send");
  auto& region = Unwrap<MemoryRegion>(arguments[2], "ibv_post_send");
  return window.PostBind(ToDouble(arguments[1]), region, To<size_t>(arguments[3]), To<size_t>(arguments[4]),
                         To<uint8_t>(arguments[5]));
}

BINDING(void, postInvalidate) {
  Unwrap<MemoryWindow>(arguments[0], "ibv_post_send").PostInvalidate(ToDouble(arguments[1]));
}

}  // namespace
}  // namespace rdma_rpc::verbs

#endif
