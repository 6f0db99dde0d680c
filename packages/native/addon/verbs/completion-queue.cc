#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include "completion-queue.h"
#include "queue-pair.h"

namespace rdma_rpc::verbs {

CompletionQueue::CompletionQueue(Context& context, int entries) {
  AddParent(context);
  channel_.reset(Check("ibv_create_comp_channel", library_.create_comp_channel(context.raw())),
                 [](ibv_comp_channel* channel) {
                   // The queue of a removed device cannot be destroyed, so its channel counts as busy for ever.
                   if (library().destroy_comp_channel(channel) == EBUSY) close(channel->fd);
                 });
  MakeNonBlocking(fd());
  const int vector = serial_ % std::max(context.raw()->num_comp_vectors, 1);
  ibv_cq* cq = library_.create_cq(context.raw(), entries, SerialAsContext(serial_), channel_.get(), vector);
  cq_.reset(Check("ibv_create_cq", cq), library_.destroy_cq);
}

void CompletionQueue::Release() {
  Unwatch();
  cq_.reset();
  channel_.reset();
}

int CompletionQueue::Poll(Completion* into) {
  ibv_wc polled[kMaxBatch];
  for (;;) {
    const int count = library_.poll_cq(cq_.get(), kMaxBatch, polled);
    if (count < 0) throw VerbError("ibv_poll_cq", EIO);
    if (count == 0 && channel_error_ != 0) throw VerbError("ibv_get_cq_event", channel_error_);
    int filled = 0;
    for (int index = 0; index < count; index++) {
      // Some devices keep the completions of a destroyed queue pair.
      const auto owner = queue_pairs_.find(QueuePair::SerialOf(polled[index]));
      if (owner != queue_pairs_.end() && owner->second->Retire(polled[index], into[filled])) filled++;
    }
    if (filled > 0 || count == 0) return filled;
  }
}

void CompletionQueue::Arm() {
  if (channel_error_ != 0) throw VerbError("ibv_get_cq_event", channel_error_);
  if (is_armed_) return;
  Check("ibv_req_notify_cq", library_.req_notify_cq(cq_.get(), 0));
  is_armed_ = true;
}

void CompletionQueue::OnReadable() {
  ibv_cq* cq;
  void* serial;
  // Arming once gives one event, so there is no second to read.
  if (library_.get_cq_event(channel_.get(), &cq, &serial) == 0) {
    library_.ack_cq_events(cq, 1);
    is_armed_ = false;
  } else if (errno != EAGAIN && errno != EINTR) {
    channel_error_ = errno;
  }
}

void CompletionQueue::Attach(QueuePair& queue_pair) { queue_pairs_[queue_pair.serial()] = &queue_pair; }

void CompletionQueue::Detach(QueuePair& queue_pair) { queue_pairs_.erase(queue_pair.serial()); }

}  // namespace rdma_rpc::verbs

#endif
