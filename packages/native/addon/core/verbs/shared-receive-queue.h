#pragma once

#include "receive-slots.h"

namespace rdma_rpc::verbs {

// Receives for any of its queue pairs, which are its children. A full queue throws ENOMEM, on every device.
class SharedReceiveQueue final : public VerbsObject {
 public:
  static constexpr const char* kName = "shared receive queue";

  SharedReceiveQueue(ProtectionDomain& domain, uint32_t depth)
      : domain_(domain), slots_("ibv_post_srq_recv", domain, CheckDepth("ibv_create_srq", depth), 0) {
    AddParent(domain);
    ibv_srq_init_attr attributes{SerialAsContext(serial()), {depth, 1, 0}};
    // Not ibv_create_srq_ex, which Soft-iWARP lacks.
    srq_.reset(Check("ibv_create_srq", library().create_srq(domain.raw().get(), &attributes)),
               [pd = domain.raw()](ibv_srq* srq) { library().destroy_srq(srq); });
  }

  const std::shared_ptr<ibv_srq>& raw() const { return srq_; }
  ProtectionDomain& domain() const { return domain_; }

  void PostReceives(const Request* requests, uint32_t count) {
    slots_.Post(ibv_post_srq_recv, srq_.get(), requests, count);
  }
  const PostedRequest* Retire(uint64_t wr_id) { return slots_.Retire(wr_id); }

  // Asks for one SRQ_LIMIT_REACHED, when a message leaves fewer than `limit` receives.
  void SetLimit(uint32_t limit) {
    ibv_srq_attr attributes{0, 0, limit};
    Check("ibv_modify_srq", library().modify_srq(srq_.get(), &attributes, IBV_SRQ_LIMIT));
  }

 private:
  void Release() override {
    srq_.reset();
    slots_.Clear();
  }

  ProtectionDomain& domain_;
  ReceiveSlots slots_;
  std::shared_ptr<ibv_srq> srq_;
};

}  // namespace rdma_rpc::verbs
