#pragma once

#include <numeric>
#include <vector>

#include "work-request.h"

namespace rdma_rpc::verbs {

// The posted receives of a queue pair or of a shared receive queue. Messages to different queue pairs complete in any
// order, so this is no ring.
class ReceiveSlots {
 public:
  static constexpr uint32_t kMaxChain = 32;

  // The wr_id of a receive is `tag` plus its slot.
  ReceiveSlots(const char* verb, const ProtectionDomain& domain, uint32_t depth, uint64_t tag)
      : verb_(verb), domain_(domain), tag_(tag), slots_(depth), free_(depth) {
    std::iota(free_.rbegin(), free_.rend(), 0);
  }

  // Posts the requests as one chain, which rings one doorbell.
  template <typename Queue>
  void Post(int (*post)(Queue*, ibv_recv_wr*, ibv_recv_wr**), Queue* queue, const Request* requests, uint32_t count) {
    if (count > free_.size()) throw OsError(verb_, ENOMEM, "the receive queue is full");
    if (count == 0 || count > kMaxChain) throw OsError(verb_, EINVAL, "the chain is empty or too long");
    ibv_sge entries[kMaxChain];
    ibv_recv_wr chain[kMaxChain];
    for (uint32_t index = 0; index < count; index++) {
      const Request& request = requests[index];
      const uint64_t address = request.region->AddressOf(verb_, domain_, request.offset, request.length);
      entries[index] = {address, request.length, request.region->raw()->lkey};
      ibv_recv_wr* next = index + 1 < count ? &chain[index + 1] : nullptr;
      chain[index] = {tag_ + free_.rbegin()[index], next, &entries[index], request.length == 0 ? 0 : 1};
    }
    ibv_recv_wr* refused = chain;
    const int result = post(queue, chain, &refused);
    // A chain stops at the request that is refused, and those before it are posted.
    const uint32_t posted = result == 0 ? count : refused - chain;
    for (uint32_t index = 0; index < posted; index++) {
      slots_[free_.back()] = {requests[index].id, Operation::kReceive, 0, requests[index].region->shared_from_this()};
      free_.pop_back();
    }
    Check(verb_, result);
  }

  // Frees the slot that `wr_id` names, and returns its request, or null if it is not outstanding.
  const PostedRequest* Retire(uint64_t wr_id) {
    const uint64_t slot = wr_id - tag_;
    if (slot >= slots_.size() || !slots_[slot].region) return nullptr;
    slots_[slot].region.reset();
    free_.push_back(slot);
    return &slots_[slot];
  }

  void Clear() {
    slots_.clear();
    free_.clear();
  }

 private:
  const char* const verb_;
  const ProtectionDomain& domain_;
  const uint64_t tag_;
  // A free slot has no region.
  std::vector<PostedRequest> slots_;
  std::vector<uint32_t> free_;
};

}  // namespace rdma_rpc::verbs
