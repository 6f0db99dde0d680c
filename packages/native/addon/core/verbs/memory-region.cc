#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include <sys/mman.h>

#include "memory-region.h"

namespace rdma_rpc::verbs {

std::shared_ptr<ibv_mr> Register(std::shared_ptr<ibv_pd> pd, std::shared_ptr<Mapping> mapping, size_t offset,
                                 size_t length, int access) {
  if (length == 0 || offset > mapping->size() || length > mapping->size() - offset) {
    throw OsError("ibv_reg_mr", EINVAL, "the range is empty or outside its mapping");
  }
  ibv_mr* mr = Check("ibv_reg_mr", library().reg_mr(pd.get(), mapping->data() + offset, length, access));
  const auto deregister = [pd, mapping](ibv_mr* registered) {
    library().dereg_mr(registered);
    // libibverbs has just undone MADV_DONTFORK. Without the mark, a part of a huge page could not be registered again.
    if (library().guards_against_fork) madvise(mapping->data(), mapping->range()->length, MADV_DONTFORK);
  };
  return {mr, deregister};
}

MemoryRegion::MemoryRegion(ProtectionDomain& domain, std::shared_ptr<ibv_mr> mr) : domain_(domain), mr_(std::move(mr)) {
  AddParent(domain);
  domain.regions_[mr_->lkey] = this;
}

void MemoryRegion::Release() {
  if (mr_) domain_.regions_.erase(mr_->lkey);
  mr_.reset();
}

uint64_t MemoryRegion::AddressOf(const char* verb, const ProtectionDomain& domain, size_t offset, size_t length) const {
  if (!mr_) throw OsError(verb, EBADF, "the memory region is closed");
  if (&domain != &domain_) throw OsError(verb, EINVAL, "the region is of another protection domain");
  if (offset > mr_->length || length > mr_->length - offset) {
    throw OsError(verb, EINVAL, "the range is outside its memory region");
  }
  return reinterpret_cast<uintptr_t>(mr_->addr) + offset;
}

}  // namespace rdma_rpc::verbs

#endif
