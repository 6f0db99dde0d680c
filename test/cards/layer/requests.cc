// Work requests, from their posting to the polling of their completions.
#include <algorithm>
#include <string_view>

#include "card.h"

namespace card {
namespace {

constexpr uint64_t kMaxWindowBytes = uint64_t{1} << 31;

int AsProviderReturns(int number) {
  errno = number;
  return profile().post_errors == "errno" ? number : profile().post_errors == "negated" ? -number : -1;
}

size_t Digest(const ibv_sge& memory) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(memory.addr), memory.length});
}

bool IsLocal(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_BIND_MW || request.opcode == IBV_WR_LOCAL_INV;
}

bool BreaksOpcodeRule(const ibv_context* context, const ibv_send_wr& request) {
  switch (request.opcode) {
    case IBV_WR_SEND:
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_LOCAL_INV:
      return false;
    case IBV_WR_RDMA_READ:
      return Breaks(request.num_sge > 1, "scatter", "a READ has more than one entry") ||
             Breaks(profile().is_iwarp() && request.num_sge == 1 &&
                        !(state().access_by_lkey[{context, request.sg_list->lkey}] & IBV_ACCESS_REMOTE_WRITE),
                    "read-sink", "on iWARP the sink of a READ lacks REMOTE_WRITE");
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return Breaks(!profile().has_atomics, "no-atomics", "an atomic operation is posted");
    case IBV_WR_BIND_MW:
      return Breaks(request.bind_mw.bind_info.length == 0 || request.bind_mw.bind_info.length > kMaxWindowBytes,
                    "window-size", "a window is empty or over 2 GiB");
    default:
      return Breaks(true, "optional-verb", "a request has immediate data, invalidates, or is of another rare kind");
  }
}

bool BreaksLengthRule(const ibv_context* context, const QueuePair& queue_pair, const ibv_send_wr& request) {
  uint64_t length = 0;
  for (int index = 0; index < request.num_sge; index++) length += request.sg_list[index].length;
  const bool can_inline = (request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_RDMA_WRITE) &&
                          length <= queue_pair.capacity.max_inline_data;
  return Breaks((request.send_flags & IBV_SEND_INLINE) && !can_inline, "inline-size", "a request cannot be inline") ||
         Breaks(length > profile(context).message_bytes, "message-size", "a request is longer than max_msg_sz");
}

// Each of these returns 0 or an errno.
int PostOne(ibv_qp* qp, QueuePair& queue_pair, ibv_send_wr request) {
  if (Call("ibv_post_send").fails() || Breaks(queue_pair.sends.size() == queue_pair.capacity.max_send_wr, "send-slots",
                                              "the send queue is full of requests whose completions were not polled")) {
    return ENOMEM;
  }
  if (BreaksOpcodeRule(qp->context, request) || BreaksLengthRule(qp->context, queue_pair, request) ||
      Breaks(queue_pair.awaits_first_message && !IsLocal(request), "client-first",
             "on iWARP the accepting end sends before it has received")) {
    return EINVAL;
  }
  if (profile().ignores_inline) request.send_flags &= ~IBV_SEND_INLINE;
  const bool is_signalled = queue_pair.signals_all || (request.send_flags & IBV_SEND_SIGNALED);
  const bool holds_memory = request.num_sge > 0 && !(request.send_flags & IBV_SEND_INLINE);
  Slot slot{request.wr_id, is_signalled, holds_memory ? *request.sg_list : ibv_sge{},
            holds_memory && request.opcode == IBV_WR_SEND, 0};
  if (slot.has_digest) slot.digest = Digest(slot.memory);

  if (request.opcode == IBV_WR_BIND_MW && profile().reuses_keys) state().bound_windows.insert(request.bind_mw.mw);
  slot.fails = request.opcode == IBV_WR_BIND_MW && !profile(qp->context).binds_windows;
  request.next = nullptr;
  ibv_send_wr* refused;
  if (const int result = state().provider.post_send(qp, &request, &refused)) return result < 0 ? EINVAL : result;
  queue_pair.sends.push_back(slot);
  queue_pair.unsignalled = is_signalled ? 0 : queue_pair.unsignalled + 1;
  Breaks(queue_pair.unsignalled == queue_pair.capacity.max_send_wr / 2 + 1, "signalling",
         "more than half the send queue is posted without a signal");
  return 0;
}

int PostOne(ibv_qp* qp, QueuePair& queue_pair, ibv_recv_wr request) {
  if (Call("ibv_post_recv").fails() || Breaks(queue_pair.receives.size() == queue_pair.capacity.max_recv_wr,
                                              "receive-slots", "the receive queue is full")) {
    return ENOMEM;
  }
  if (Breaks(request.num_sge > 1, "scatter", "a RECV has more than one entry")) return EINVAL;
  request.next = nullptr;
  ibv_recv_wr* refused;
  if (const int result = state().provider.post_recv(qp, &request, &refused)) return result < 0 ? EINVAL : result;
  queue_pair.receives.push_back({request.wr_id, true, request.num_sge > 0 ? *request.sg_list : ibv_sge{}, false, 0});
  return 0;
}

int PostOne(ibv_srq* srq, SharedReceiveQueue& queue, ibv_recv_wr request) {
  if (Call("ibv_post_srq_recv").fails() ||
      Breaks(queue.receives.size() == queue.depth, "receive-slots", "the shared receive queue is full")) {
    return ENOMEM;
  }
  if (Breaks(request.num_sge > 1, "scatter", "a RECV has more than one entry")) return EINVAL;
  request.next = nullptr;
  ibv_recv_wr* refused;
  if (const int result = state().provider.post_srq_recv(srq, &request, &refused)) return result < 0 ? EINVAL : result;
  queue.receives.push_back({request.wr_id, true, request.num_sge > 0 ? *request.sg_list : ibv_sge{}, false, 0});
  return 0;
}

QueuePair& RecordOf(ibv_qp* qp) { return state().queue_pairs.at({qp->context, qp->qp_num}); }

SharedReceiveQueue& RecordOf(ibv_srq* srq) { return state().shared_receive_queues.at(srq); }

// A chain stops at the request that is refused, and those before it stay posted.
template <typename Queue, typename Request>
int PostChain(Queue* queue, Request* chain, Request** refused) {
  const std::lock_guard lock(state().mutex);
  auto& record = RecordOf(queue);
  for (Request* request = chain; request != nullptr; request = request->next) {
    if (const int number = PostOne(queue, record, *request)) {
      *refused = request;
      return AsProviderReturns(number);
    }
  }
  return 0;
}

bool RetireThrough(std::deque<Slot>& slots, const ibv_wc& completion) {
  const bool succeeded = completion.status == IBV_WC_SUCCESS;
  const auto last = std::ranges::find_if(
      slots, [&](const Slot& slot) { return slot.id == completion.wr_id && (slot.is_signalled || !succeeded); });
  if (last == slots.end()) return false;
  const auto has_changed = [](const Slot& slot) { return slot.has_digest && slot.digest != Digest(slot.memory); };
  Breaks(succeeded && std::any_of(slots.begin(), last + 1, has_changed), "buffer-reuse",
         "the source of a SEND changed before its completion was polled");
  slots.erase(slots.begin(), last + 1);
  return true;
}

// Shared receives complete in any order.
void RetireReceive(QueuePair& queue_pair, const ibv_wc& completion) {
  if (queue_pair.srq == nullptr) return void(RetireThrough(queue_pair.receives, completion));
  std::deque<Slot>& slots = RecordOf(queue_pair.srq).receives;
  const auto slot = std::ranges::find(slots, completion.wr_id, &Slot::id);
  if (slot != slots.end()) slots.erase(slot);
}

void Retire(QueuePair& queue_pair, ibv_wc& completion) {
  const auto is_doomed = [&](const Slot& slot) { return slot.fails && slot.id == completion.wr_id; };
  if (std::ranges::any_of(queue_pair.sends, is_doomed)) completion.status = IBV_WC_MW_BIND_ERR;
  if (completion.status == IBV_WC_SUCCESS) {
    if (!(completion.opcode & IBV_WC_RECV)) return void(RetireThrough(queue_pair.sends, completion));
    queue_pair.awaits_first_message = false;
    return RetireReceive(queue_pair, completion);
  }
  Breaks(completion.status == IBV_WC_RNR_RETRY_EXC_ERR, "no-receive", "a SEND found no posted receive");
  if (!RetireThrough(queue_pair.sends, completion)) RetireReceive(queue_pair, completion);
  // A card leaves these undefined, where rxe fills them in.
  completion.opcode = static_cast<ibv_wc_opcode>(completion.opcode ^ IBV_WC_RECV);
  completion.byte_len = UINT32_MAX;
}

}  // namespace

int PostSend(ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** refused) { return PostChain(qp, chain, refused); }

int PostReceive(ibv_qp* qp, ibv_recv_wr* chain, ibv_recv_wr** refused) { return PostChain(qp, chain, refused); }

int PostSharedReceive(ibv_srq* srq, ibv_recv_wr* chain, ibv_recv_wr** refused) {
  return PostChain(srq, chain, refused);
}

int Poll(ibv_cq* cq, int most, ibv_wc* into) {
  if (Call("ibv_poll_cq").fails()) return -ENOMEM;
  int kept = 0;
  // Fewer than `most` must mean that the queue is empty, also when some were discarded.
  while (kept < most) {
    const int count = state().provider.poll_cq(cq, most - kept, into + kept);
    if (count <= 0) return kept > 0 ? kept : count;
    const std::lock_guard lock(state().mutex);
    for (int index = kept, end = kept + count; index < end; index++) {
      const auto owner = state().queue_pairs.find({cq->context, into[index].qp_num});
      if (owner != state().queue_pairs.end()) Retire(owner->second, into[index]);
      if (owner != state().queue_pairs.end() || !profile().discards_completions) into[kept++] = into[index];
    }
  }
  return kept;
}

int Arm(ibv_cq* cq, int solicited_only) {
  return Call("ibv_req_notify_cq").fails() ? ENOMEM : state().provider.req_notify_cq(cq, solicited_only);
}

}  // namespace card

EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** tag) {
  const card::Call call("ibv_get_cq_event");
  return call.fails() ? -1 : REAL(ibv_get_cq_event)(channel, cq, tag);
}
