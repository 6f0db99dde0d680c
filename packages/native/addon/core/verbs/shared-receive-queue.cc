#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include <numeric>

#include "shared-receive-queue.h"

namespace rdma_rpc::verbs {

SharedReceiveQueue::SharedReceiveQueue(ProtectionDomain& domain, uint32_t depth)
    : domain_(domain), slots_(CheckDepth("ibv_create_srq", depth)), free_slots_(depth) {
  AddParent(domain);
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
  ibv_srq_init_attr attributes{SerialAsContext(serial()), {depth, 1, 0}};
  // Not ibv_create_srq_ex, which Soft-iWARP lacks.
  srq_.reset(Check("ibv_create_srq", library().create_srq(domain.raw().get(), &attributes)),
             [pd = domain.raw()](ibv_srq* srq) { library().destroy_srq(srq); });
}

void SharedReceiveQueue::Release() {
  srq_.reset();
  slots_.clear();
  free_slots_.clear();
}

void SharedReceiveQueue::PostReceives(const Request* requests, uint32_t count) {
  const char* verb = "ibv_post_srq_recv";
  if (count > free_slots_.size()) throw OsError(verb, ENOMEM, "the shared receive queue is full");
  ReceiveChain chain(verb, domain_, requests, count, [&](uint32_t index) { return free_slots_.rbegin()[index]; });
  uint32_t posted;
  const int result = chain.Post(ibv_post_srq_recv, srq_.get(), posted);
  for (uint32_t index = 0; index < posted; index++) {
    const Request& request = requests[index];
    slots_[free_slots_.back()] = {request.id, Operation::kReceive, 0, request.region->shared_from_this()};
    free_slots_.pop_back();
  }
  Check(verb, result);
}

void SharedReceiveQueue::SetLimit(uint32_t limit) {
  ibv_srq_attr attributes{0, 0, limit};
  Check("ibv_modify_srq", library().modify_srq(srq_.get(), &attributes, IBV_SRQ_LIMIT));
}

const PostedRequest* SharedReceiveQueue::Retire(uint64_t slot) {
  if (slot >= slots_.size() || !slots_[slot].region) return nullptr;
  slots_[slot].region.reset();
  free_slots_.push_back(slot);
  return &slots_[slot];
}

}  // namespace rdma_rpc::verbs

#endif
