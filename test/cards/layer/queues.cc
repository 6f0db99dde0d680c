// The making and destroying of queues and queue pairs.
#include <bit>

#include "card.h"

using namespace card;

namespace {

// A card's rings are pinned user memory. These are near the sizes of mlx5, which rounds each ring up to a power of two.
uint64_t RingBytes(const CompletionQueue& queue) { return std::bit_ceil(queue.entries + 1) * 64; }

uint64_t RingBytes(const SharedReceiveQueue& queue) { return std::bit_ceil(queue.depth + 1) * 32; }

uint64_t RingBytes(const ibv_qp_cap& capacity) {
  // Every request has room for a bind, and after that for the inline data or one scatter entry.
  const uint64_t request_bytes = (192 + std::max(capacity.max_inline_data + 4, 16u) + 63) / 64 * 64;
  return std::bit_ceil(capacity.max_send_wr * request_bytes) + std::bit_ceil(capacity.max_recv_wr) * 16;
}

void Promise(const QueuePair& queue_pair, int sign) {
  state().completion_queues.at(queue_pair.send_cq).promised += sign * int64_t{queue_pair.capacity.max_send_wr};
  CompletionQueue& receives = state().completion_queues.at(queue_pair.recv_cq);
  if (queue_pair.srq == nullptr) {
    receives.promised += sign * int64_t{queue_pair.capacity.max_recv_wr};
  } else if ((receives.sharers[queue_pair.srq] += sign) == (sign > 0 ? 1 : 0)) {
    receives.promised += sign * int64_t{state().shared_receive_queues.at(queue_pair.srq).depth};
  }
}

bool IsOvercommitted(const ibv_cq* cq) {
  const CompletionQueue& queue = state().completion_queues.at(cq);
  return queue.promised > queue.entries;
}

}  // namespace

EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const Call call("ibv_create_comp_channel");
  return call.fails() ? nullptr : Counted(REAL(ibv_create_comp_channel)(context));
}

EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return Destroyed(REAL(ibv_destroy_comp_channel)(channel), "a completion channel still has a queue");
}

EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* tag, ibv_comp_channel* channel, int vector) {
  const Call call("ibv_create_cq");
  if (call.fails()) return nullptr;
  Breaks(!profile().copies_on_fork && !state().guards_against_fork, "fork-safety",
         "a queue is created without ibv_fork_init, on a kernel that needs it");
  // rxe rounds the size up, which hides a queue that is too small. Here it has what was asked for.
  const CompletionQueue queue{static_cast<uint64_t>(entries)};
  if (Breaks(queue.entries > profile().completions, "cq-size", "a completion queue is larger than max_cqe")) {
    return Refuse<ibv_cq>(EINVAL);
  }
  if (!Pin(RingBytes(queue))) return nullptr;
  ibv_cq* cq = REAL(ibv_create_cq)(context, entries, tag, channel, vector);
  const std::lock_guard lock(state().mutex);
  if (cq == nullptr)
    Unpin(RingBytes(queue));
  else
    state().completion_queues[cq] = queue;
  return Counted(cq);
}

EXPORT int ibv_destroy_cq(ibv_cq* cq) {
  std::unique_lock lock(state().mutex);
  // Taken out first: another thread may be given the same address as soon as it is free.
  auto queue = state().completion_queues.extract(cq);
  lock.unlock();
  const int result = Destroyed(REAL(ibv_destroy_cq)(cq), "a completion queue still has a queue pair");
  lock.lock();
  if (result == EBUSY)
    state().completion_queues.insert(std::move(queue));
  else
    Unpin(RingBytes(queue.mapped()));
  return result;
}

EXPORT int ibv_resize_cq(ibv_cq*, int) {
  Breaks(true, "optional-verb", "a completion queue is resized");
  return EOPNOTSUPP;
}

EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
  const Call call("ibv_create_srq");
  if (call.fails()) return nullptr;
  if (Breaks(!profile().has_shared_receives, "optional-verb", "a shared receive queue is created")) {
    return Refuse<ibv_srq>(EOPNOTSUPP);
  }
  const SharedReceiveQueue queue{attributes->attr.max_wr};
  if (!Pin(RingBytes(queue))) return nullptr;
  ibv_srq* srq = REAL(ibv_create_srq)(pd, attributes);
  const std::lock_guard lock(state().mutex);
  if (srq == nullptr)
    Unpin(RingBytes(queue));
  else
    state().shared_receive_queues[srq] = queue;
  return Counted(srq);
}

EXPORT int ibv_destroy_srq(ibv_srq* srq) {
  const std::lock_guard lock(state().mutex);
  const int result = Destroyed(REAL(ibv_destroy_srq)(srq), "a shared receive queue still has a queue pair");
  if (result != EBUSY) Unpin(RingBytes(state().shared_receive_queues.extract(srq).mapped()));
  return result;
}

EXPORT int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* attributes) {
  const Call call("rdma_create_qp");
  if (call.fails()) return -1;
  if (profile().clamps_inline) Lower(attributes->cap.max_inline_data, profile().inline_bytes);
  const ibv_qp_cap asked = attributes->cap;
  // Neither is a violation: trying is the only way to know.
  if (!profile().has_rc) return Fail(EOPNOTSUPP);
  if (asked.max_inline_data > profile().inline_bytes) return Fail(EINVAL);
  const uint64_t depth = std::max(asked.max_send_wr, asked.max_recv_wr);
  if (Breaks(depth > profile().queue_depth, "queue-depth", "a queue is deeper than max_qp_wr")) return Fail(EINVAL);
  if (!Pin(RingBytes(asked))) return -1;
  if (REAL(rdma_create_qp)(id, pd, attributes) != 0) {
    Unpin(RingBytes(asked));
    return -1;
  }
  attributes->cap = asked;
  const QueuePair queue_pair{asked, id->qp->send_cq, id->qp->recv_cq, attributes->srq, attributes->sq_sig_all != 0};
  const std::lock_guard lock(state().mutex);
  state().queue_pairs[{id->verbs, id->qp->qp_num}] = queue_pair;
  Promise(queue_pair, 1);
  Breaks(IsOvercommitted(queue_pair.send_cq) || IsOvercommitted(queue_pair.recv_cq), "cq-overrun",
         "a completion queue has fewer entries than its queue pairs have slots");
  CountObjects(1);
  return 0;
}

// Below rdma_destroy_qp, which hides its result.
EXPORT int ibv_destroy_qp(ibv_qp* qp) {
  const Key key{qp->context, qp->qp_num};
  const int result = REAL(ibv_destroy_qp)(qp);
  if (Breaks(result == EINVAL || result == EBUSY, "destroy-order", "a queue pair still has a window bound to it"))
    return result;
  const std::lock_guard lock(state().mutex);
  const auto destroyed = state().queue_pairs.extract(key);
  // An rdma_create_qp that fails halfway destroys a queue pair that was never counted.
  if (destroyed.empty()) return result;
  CountObjects(-1);
  Promise(destroyed.mapped(), -1);
  Unpin(RingBytes(destroyed.mapped().capacity));
  return result;
}

// On iWARP librdmacm disconnects by draining the queue pair, which the RoCE device below would take literally.
EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  if (profile().is_iwarp() && mask == IBV_QP_STATE && attributes->qp_state == IBV_QPS_SQD) {
    attributes->qp_state = IBV_QPS_ERR;
  }
  const int result = REAL(ibv_modify_qp)(qp, attributes, mask);
  if (result == 0 && (mask & IBV_QP_MIN_RNR_TIMER)) NoteRnrTimer(attributes->min_rnr_timer);
  return result;
}
