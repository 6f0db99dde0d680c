#pragma once

#include <vector>

#include "work-request.h"

namespace rdma_rpc::verbs {

// Receives for any of its queue pairs, which are its children. A full queue throws ENOMEM, on every device.
class SharedReceiveQueue final : public VerbsObject {
 public:
  static constexpr const char* kName = "shared receive queue";

  SharedReceiveQueue(ProtectionDomain& domain, uint32_t depth);

  const std::shared_ptr<ibv_srq>& raw() const { return srq_; }
  ProtectionDomain& domain() const { return domain_; }

  void PostReceives(const Request* requests, uint32_t count);
  // Asks for one SRQ_LIMIT_REACHED, when a message leaves fewer than `limit` receives.
  void SetLimit(uint32_t limit);
  // Frees the slot that a wr_id names, and returns its request, or null if it is not outstanding.
  const PostedRequest* Retire(uint64_t slot);

 private:
  void Release() override;

  ProtectionDomain& domain_;
  // Messages to different queue pairs complete in any order, so this is no ring. A free slot has no region.
  std::vector<PostedRequest> slots_;
  std::vector<uint32_t> free_slots_;
  std::shared_ptr<ibv_srq> srq_;
};

}  // namespace rdma_rpc::verbs
