#pragma once

#include "context.h"

namespace rdma_rpc::verbs {

class ProtectionDomain final : public VerbsObject {
 public:
  static constexpr const char* kName = "protection domain";

  explicit ProtectionDomain(Context& context) {
    AddParent(context);
    pd_.reset(Check("ibv_alloc_pd", library().alloc_pd(context.raw())),
              [device = context.device()](ibv_pd* pd) { library().dealloc_pd(pd); });
  }

  const std::shared_ptr<ibv_pd>& raw() const { return pd_; }

 private:
  void Release() override { pd_.reset(); }

  std::shared_ptr<ibv_pd> pd_;
};

}  // namespace rdma_rpc::verbs
