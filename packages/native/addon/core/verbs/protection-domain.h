#pragma once

#include <unordered_map>

#include "context.h"

namespace rdma_rpc::verbs {

class MemoryRegion;

class ProtectionDomain final : public VerbsObject {
 public:
  static constexpr const char* kName = "protection domain";

  explicit ProtectionDomain(Context& context) {
    AddParent(context);
    pd_.reset(Check("ibv_alloc_pd", library().alloc_pd(context.raw())),
              [device = context.device()](ibv_pd* pd) { library().dealloc_pd(pd); });
  }

  const std::shared_ptr<ibv_pd>& raw() const { return pd_; }

  // Throws unless an open region of this domain has that key.
  MemoryRegion& RegionOf(const char* verb, uint32_t lkey) const {
    const auto found = regions_.find(lkey);
    if (found == regions_.end()) throw OsError(verb, EBADF, "the memory region is closed");
    return *found->second;
  }

 private:
  friend class MemoryRegion;

  void Release() override { pd_.reset(); }

  std::shared_ptr<ibv_pd> pd_;
  std::unordered_map<uint32_t, MemoryRegion*> regions_;
};

}  // namespace rdma_rpc::verbs
