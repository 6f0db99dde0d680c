#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include <algorithm>

#include "queue-pair.h"

namespace rdma_rpc::verbs {
namespace {

// Beyond every device, and checked first because the ledgers are allocated before the device is asked.
constexpr uint32_t kMaxDepth = 1 << 20;

uint32_t CheckDepth(uint32_t depth) {
  if (depth > kMaxDepth) throw VerbError("rdma_create_qp", EINVAL, "the queue is deeper than the device allows");
  return depth;
}

void Describe(const Request& request, ibv_send_wr& into) {
  switch (request.operation) {
    case Operation::kSend:
      into.opcode = IBV_WR_SEND;
      return;
    case Operation::kRead:
    case Operation::kWrite:
      into.opcode = request.operation == Operation::kRead ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
      into.wr.rdma = {request.remote_address, request.rkey};
      return;
    case Operation::kFetchAdd:
    case Operation::kCompareSwap:
      if (request.length != 8) throw VerbError("ibv_post_send", EINVAL, "an atomic operation is 8 bytes long");
      into.opcode = request.operation == Operation::kFetchAdd ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
      into.wr.atomic = {request.remote_address, request.add_or_expected, request.swap, request.rkey};
      return;
    default:
      throw VerbError("ibv_post_send", EINVAL, "the operation is not one of the send queue");
  }
}

}  // namespace

QueuePair::QueuePair(CmId& id, ProtectionDomain& domain, CompletionQueue& sends, CompletionQueue& receives, Shape shape)
    : send_completions_(sends),
      receive_completions_(receives),
      id_(id.raw()),
      pd_(domain.raw()),
      sends_(CheckDepth(shape.send_depth)),
      receives_(CheckDepth(shape.receive_depth)) {
  if (id_->qp != nullptr) throw VerbError("rdma_create_qp", EEXIST, "the id has a queue pair already");
  if (id_->verbs == nullptr) throw VerbError("rdma_create_qp", EINVAL, "the id is not bound to a device yet");
  if (pd_->context != id_->verbs || sends.raw()->context != id_->verbs || receives.raw()->context != id_->verbs) {
    throw VerbError("rdma_create_qp", EINVAL, "the domain and the completion queues must be of the id's device");
  }
  for (VerbsObject* parent : std::initializer_list<VerbsObject*>{&id, &domain, &sends, &receives}) AddParent(*parent);

  ibv_qp_init_attr attributes{};
  attributes.qp_context = SerialAsContext(serial_);
  attributes.qp_type = IBV_QPT_RC;
  attributes.send_cq = sends.raw();
  attributes.recv_cq = receives.raw();
  attributes.cap = {shape.send_depth, shape.receive_depth, 1, 1, shape.inline_bytes};
  Create(attributes);
  sends.Attach(*this);
  receives.Attach(*this);
}

// No device says how much it can inline, so ask for less until it agrees.
void QueuePair::Create(ibv_qp_init_attr attributes) {
  for (const uint32_t smaller : {128u, 96u, 48u, 0u, 0u}) {
    inline_bytes_ = attributes.cap.max_inline_data;
    if (inline_bytes_ != 0 && inline_bytes_ <= smaller) continue;
    ibv_qp_init_attr attempt = attributes;
    const int result = library_.create_qp(id_.get(), pd_.get(), &attempt);
    if (result == 0) break;
    if (inline_bytes_ == 0) Check("rdma_create_qp", result);
    attributes.cap.max_inline_data = smaller;
  }
  qp_ = id_->qp;
}

void QueuePair::Release() {
  if (qp_ == nullptr) return;
  qp_ = nullptr;
  library_.destroy_qp(id_.get());
  send_completions_.Detach(*this);
  receive_completions_.Detach(*this);
  // Cards discard the completions that were still to come, so the ledgers are all that knows of these requests.
  sends_.Clear();
  receives_.Clear();
  pd_.reset();
  id_.reset();
}

uint64_t QueuePair::AddressIn(const MemoryRegion& region, const char* verb, size_t offset, size_t length) const {
  const uint64_t address = region.AddressOf(verb, offset, length);
  if (region.raw()->pd != pd_.get()) throw VerbError(verb, EINVAL, "the region is of another protection domain");
  return address;
}

void QueuePair::Post(MemoryRegion& region, const Request& request) {
  const uint64_t address = AddressIn(region, "ibv_post_send", request.offset, request.length);
  ibv_sge entry{address, request.length, region.raw()->lkey};
  ibv_send_wr posted{};
  Describe(request, posted);
  posted.sg_list = &entry;
  // Some cards read an entry of length 0 as one of 2 GiB.
  posted.num_sge = request.length == 0 ? 0 : 1;
  if (request.is_signalled) posted.send_flags |= IBV_SEND_SIGNALED;
  if (request.may_inline && request.length <= inline_bytes_) posted.send_flags |= IBV_SEND_INLINE;
  PostRequest(posted, request.id, request.operation, &region);
}

void QueuePair::PostRequest(ibv_send_wr& request, double id, Operation operation, MemoryRegion* region) {
  if (sends_.room() == 0) throw VerbError("ibv_post_send", ENOMEM, "the send queue is full");
  request.wr_id = uint64_t{serial_} << 32 | sends_.sequence();
  ibv_send_wr* refused;
  Check("ibv_post_send", library_.post_send(qp_, &request, &refused));
  sends_.Append({id, operation, request.num_sge == 0 ? 0 : request.sg_list->length, region->shared_from_this()});
}

void QueuePair::PostReceives(MemoryRegion& region, const Request* requests, uint32_t count) {
  if (count == 0) return;
  if (count > std::min(receives_.room(), kMaxChain))
    throw VerbError("ibv_post_recv", ENOMEM, "the receive queue is full");
  ibv_sge entries[kMaxChain];
  ibv_recv_wr chain[kMaxChain];
  for (uint32_t index = 0; index < count; index++) {
    const Request& request = requests[index];
    const uint64_t address = AddressIn(region, "ibv_post_recv", request.offset, request.length);
    entries[index] = {address, request.length, region.raw()->lkey};
    chain[index] = {uint64_t{serial_} << 32 | kReceiveBit | receives_.sequence(index),
                    index + 1 < count ? &chain[index + 1] : nullptr, &entries[index], request.length == 0 ? 0 : 1};
  }
  ibv_recv_wr* refused = chain;
  const int result = library_.post_recv(qp_, chain, &refused);
  // A chain stops at the request that was refused; those before it are posted.
  const uint32_t posted = result == 0 ? count : refused - chain;
  for (uint32_t index = 0; index < posted; index++) {
    receives_.Append({requests[index].id, Operation::kReceive, 0, region.shared_from_this()});
  }
  Check("ibv_post_recv", result);
}

bool QueuePair::Retire(const ibv_wc& polled, Completion& completion) {
  const bool is_receive = (polled.wr_id & kReceiveBit) != 0;
  const Ledger::Entry* entry = (is_receive ? receives_ : sends_).RetireThrough(polled.wr_id & Ledger::kSequenceMask);
  if (entry == nullptr) return false;
  const uint32_t byte_length = polled.status != IBV_WC_SUCCESS ? 0 : is_receive ? polled.byte_len : entry->byte_length;
  completion = {entry->id, entry->operation, polled.status, byte_length, polled.vendor_err};
  return true;
}

}  // namespace rdma_rpc::verbs

#endif
