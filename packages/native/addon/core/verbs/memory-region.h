#pragma once

#include "core/memory/mapping.h"
#include "protection-domain.h"

namespace rdma_rpc::verbs {

// Pins a range of a mapping. This blocks, as does dropping the result, and both are safe on any thread.
std::shared_ptr<ibv_mr> Register(std::shared_ptr<ibv_pd> pd, std::shared_ptr<Mapping> mapping, size_t offset,
                                 size_t length, int access);

class MemoryRegion final : public VerbsObject {
 public:
  static constexpr const char* kName = "memory region";

  MemoryRegion(ProtectionDomain& domain, std::shared_ptr<ibv_mr> mr);
  ~MemoryRegion() override { Release(); }

  const std::shared_ptr<ibv_mr>& raw() const { return mr_; }
  // Throws unless the range lies within the region, and the region in `domain`.
  uint64_t AddressOf(const char* verb, const ProtectionDomain& domain, size_t offset, size_t length) const;

 private:
  void Release() override;
  // The domain's queues may have requests on it.
  bool closes_last() const override { return true; }

  ProtectionDomain& domain_;
  std::shared_ptr<ibv_mr> mr_;
};

}  // namespace rdma_rpc::verbs
