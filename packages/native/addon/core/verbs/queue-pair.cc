#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include <algorithm>

#include "queue-pair.h"

namespace rdma_rpc::verbs {
namespace {

// The inline size that a provider grants proves nothing: Azure MANA grants any size, ignores IBV_SEND_INLINE, and reads
// the buffer later. So only the providers that are known to copy get inline data.
bool CopiesInlineData(ibv_context* context) {
  constexpr uint32_t kVendors[] = {
      0x02c9,    // mlx4 and mlx5
      0x14e4,    // bnxt_re
      0x19e5,    // hns
      0x1dd8,    // ionic
      0x1ded,    // erdma
      0x8086,    // irdma
      0x626d74,  // Soft-iWARP
      0xffffff,  // Soft-RoCE
  };
  ibv_device_attr device{};
  Check("ibv_query_device", library().query_device(context, &device));
  return std::find(std::begin(kVendors), std::end(kVendors), device.vendor_id) != std::end(kVendors);
}

// No device reports its inline limit, so this asks for less until the device agrees. Returns the size that it got.
uint32_t CreateOn(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr attributes) {
  if (!CopiesInlineData(id->verbs)) attributes.cap.max_inline_data = 0;
  for (;;) {
    const uint32_t asked = attributes.cap.max_inline_data;
    ibv_qp_init_attr granted = attributes;
    const int result = library().create_qp(id, pd, &granted);
    // hns grants less without an error, and then refuses the longer requests.
    if (result == 0) return std::min(asked, granted.cap.max_inline_data);
    if (asked == 0) Check("rdma_create_qp", result);
    attributes.cap.max_inline_data = asked > 128 ? 128 : asked > 96 ? 96 : asked > 48 ? 48 : 0;
  }
}

void Describe(const SendRequest& request, ibv_send_wr& into) {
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
      if (request.length != 8) throw OsError("ibv_post_send", EINVAL, "an atomic operation is 8 bytes long");
      into.opcode = request.operation == Operation::kFetchAdd ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
      into.wr.atomic = {request.remote_address, request.add_or_expected, request.swap, request.rkey};
      return;
    default:
      throw OsError("ibv_post_send", EINVAL, "the operation is not one of the send queue");
  }
}

}  // namespace

std::function<QueuePair::Allocation()> QueuePair::Prepare(const Plan& plan) {
  const char* verb = "rdma_create_qp";
  const auto id = plan.id->raw();
  const auto pd = plan.domain->raw();
  const auto sends = plan.send_completions->raw();
  const auto receives = plan.receive_completions->raw();
  const auto srq = plan.shared_receives ? plan.shared_receives->raw() : nullptr;
  if (id->qp != nullptr) throw OsError(verb, EEXIST, "the id has a queue pair already");
  if (id->verbs == nullptr) throw OsError(verb, EINVAL, "the id is not bound to a device yet");
  for (const ibv_context* context : {pd->context, sends->context, receives->context, srq ? srq->context : id->verbs}) {
    if (context != id->verbs) throw OsError(verb, EINVAL, "the domain and the queues must be of the id's device");
  }

  const uint32_t serial = NextSerial();
  ibv_qp_init_attr attributes{};
  attributes.qp_context = SerialAsContext(serial);
  attributes.qp_type = IBV_QPT_RC;
  attributes.send_cq = sends.get();
  attributes.recv_cq = receives.get();
  attributes.srq = srq.get();
  attributes.cap = {CheckDepth(verb, plan.send_depth), CheckDepth(verb, plan.receive_depth), 1, srq ? 0u : 1u,
                    plan.inline_bytes};
  return [=] {
    const uint32_t inline_bytes = CreateOn(id.get(), pd.get(), attributes);
    const auto destroy = [id, pd, sends, receives, srq](ibv_qp*) { library().destroy_qp(id.get()); };
    return Allocation{{id->qp, destroy}, serial, inline_bytes};
  };
}

QueuePair::QueuePair(const Plan& plan, Allocation allocation)
    : VerbsObject(allocation.serial),
      domain_(*plan.domain),
      send_completions_(*plan.send_completions),
      receive_completions_(*plan.receive_completions),
      shared_receives_(plan.shared_receives.get()),
      qp_(std::move(allocation.qp)),
      number_(qp_->qp_num),
      inline_bytes_(allocation.inline_bytes),
      sends_(plan.send_depth),
      receives_("ibv_post_recv", domain_, plan.receive_depth, uint64_t{serial()} << 32 | kReceiveBit) {
  VerbsObject* const parents[] = {plan.id.get(), &domain_, &send_completions_, &receive_completions_, shared_receives_};
  for (VerbsObject* parent : parents) {
    if (parent == nullptr) continue;
    if (!parent->is_open()) throw OsError("rdma_create_qp", EBADF, "one of its parents has closed");
    AddParent(*parent);
  }
  send_completions_.Attach(*this);
  receive_completions_.Attach(*this);
}

void QueuePair::SaveCompletions() {
  send_completions_.SaveCompletions();
  if (&receive_completions_ != &send_completions_) receive_completions_.SaveCompletions();
}

void QueuePair::Release() {
  if (!qp_) return;
  // Before, for a device that discards its completions. After, for one that keeps them: the next queue pair may get the
  // same number, which is all that names the owner of a shared receive.
  SaveCompletions();
  qp_.reset();
  SaveCompletions();
  send_completions_.Detach(*this);
  receive_completions_.Detach(*this);
  sends_.Clear();
  receives_.Clear();
}

void QueuePair::Post(const SendRequest& request) {
  const uint64_t address = request.region->AddressOf("ibv_post_send", domain_, request.offset, request.length);
  ibv_sge entry{address, request.length, request.region->raw()->lkey};
  ibv_send_wr posted{};
  Describe(request, posted);
  posted.sg_list = &entry;
  // Some cards read an entry of length 0 as one of 2 GiB.
  posted.num_sge = request.length == 0 ? 0 : 1;
  if (request.is_signalled) posted.send_flags |= IBV_SEND_SIGNALED;
  const bool carries_data = request.operation == Operation::kSend || request.operation == Operation::kWrite;
  if (carries_data && request.length <= inline_bytes_) posted.send_flags |= IBV_SEND_INLINE;
  PostRequest(posted, request.id, request.operation, request.region);
}

void QueuePair::PostRequest(ibv_send_wr& request, double id, Operation operation, MemoryRegion* region) {
  if (sends_.room() == 0) throw OsError("ibv_post_send", ENOMEM, "the send queue is full");
  request.wr_id = uint64_t{serial()} << 32 | sends_.sequence();
  ibv_send_wr* refused;
  Check("ibv_post_send", ibv_post_send(qp_.get(), &request, &refused));
  sends_.Append({id, operation, request.num_sge == 0 ? 0 : request.sg_list->length, region->shared_from_this()});
  send_completions_.Expect();
}

void QueuePair::PostReceives(const Request* requests, uint32_t count) {
  if (shared_receives_ != nullptr) return shared_receives_->PostReceives(requests, count);
  receives_.Post(ibv_post_recv, qp_.get(), requests, count);
}

bool QueuePair::Retire(const ibv_wc& polled, Completion& completion) {
  const PostedRequest* request = nullptr;
  if (SerialOf(polled) != kSharedReceive) {
    request = polled.wr_id & kReceiveBit ? receives_.Retire(polled.wr_id)
                                         : sends_.RetireThrough(polled.wr_id & SendRing::kSequenceMask);
  } else if (shared_receives_ != nullptr) {
    request = shared_receives_->Retire(polled.wr_id);
  }
  if (request == nullptr) return false;
  const uint32_t moved = request->operation == Operation::kReceive ? polled.byte_len : request->byte_length;
  const uint32_t byte_length = polled.status == IBV_WC_SUCCESS ? moved : 0;
  completion = {request->id, request->operation, polled.status, byte_length, polled.vendor_err, serial()};
  return true;
}

}  // namespace rdma_rpc::verbs

#endif
