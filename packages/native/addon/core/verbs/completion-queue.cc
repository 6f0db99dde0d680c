#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include <algorithm>
#include <utility>

#include "completion-queue.h"
#include "queue-pair.h"

namespace rdma_rpc::verbs {

CompletionQueue::CompletionQueue(Context& context, int entries) {
  AddParent(context);
  const std::shared_ptr<ibv_comp_channel> channel(
      Check("ibv_create_comp_channel", library().create_comp_channel(context.raw())),
      [device = context.device()](ibv_comp_channel* created) {
        // The queue of a removed device cannot be destroyed, so its channel counts as busy for ever.
        if (library().destroy_comp_channel(created) == EBUSY) close(created->fd);
      });
  MakeNonBlocking(channel->fd);
  const int vector = serial() % std::max(context.raw()->num_comp_vectors, 1);
  ibv_cq* cq = library().create_cq(context.raw(), entries, SerialAsContext(serial()), channel.get(), vector);
  cq_.reset(Check("ibv_create_cq", cq), [channel](ibv_cq* created) { library().destroy_cq(created); });
}

void CompletionQueue::Release() {
  Unwatch();
  if (poller_) std::exchange(poller_, nullptr)->Stop();
  saved_.clear();
  cq_.reset();
}

int CompletionQueue::Poll(Completion* into) {
  if (saved_.empty()) return PollDevice(into);
  const int count = std::min<size_t>(saved_.size(), kMaxPolled);
  std::copy_n(saved_.begin(), count, into);
  saved_.erase(saved_.begin(), saved_.begin() + count);
  return count;
}

int CompletionQueue::PollDevice(Completion* into) {
  ibv_wc polled[kMaxPolled];
  for (;;) {
    const int count = ibv_poll_cq(cq_.get(), kMaxPolled, polled);
    if (count < 0) throw OsError("ibv_poll_cq", EIO);
    if (count == 0 && channel_error_ != 0) throw OsError("ibv_get_cq_event", channel_error_);
    int filled = 0;
    for (int index = 0; index < count; index++) {
      QueuePair* owner = OwnerOf(polled[index]);
      if (owner != nullptr && owner->Retire(polled[index], into[filled])) filled++;
    }
    if (filled > 0 || count == 0) return filled;
  }
}

// Null for a destroyed queue pair, whose completions some devices keep.
QueuePair* CompletionQueue::OwnerOf(const ibv_wc& polled) const {
  const uint32_t serial = QueuePair::SerialOf(polled);
  const auto& owners = serial == QueuePair::kSharedReceive ? by_number_ : by_serial_;
  const auto found = owners.find(serial == QueuePair::kSharedReceive ? polled.qp_num : serial);
  return found == owners.end() ? nullptr : found->second;
}

void CompletionQueue::SaveCompletions() noexcept {
  Completion polled[kMaxPolled];
  try {
    // It ends under any traffic: nothing is posted meanwhile, and each request completes once.
    while (const int count = PollDevice(polled)) saved_.insert(saved_.end(), polled, polled + count);
  } catch (const OsError&) {
    // A queue that has failed says so at the next Poll.
  }
}

void CompletionQueue::Arm() {
  if (channel_error_ != 0) throw OsError("ibv_get_cq_event", channel_error_);
  if (is_armed_) return;
  Check("ibv_req_notify_cq", ibv_req_notify_cq(cq_.get(), 0));
  is_armed_ = true;
}

void CompletionQueue::OnReadable() {
  ibv_cq* cq;
  void* serial;
  // Arming once gives one event, so there is no second to read.
  if (library().get_cq_event(cq_->channel, &cq, &serial) == 0) {
    library().ack_cq_events(cq, 1);
    is_armed_ = false;
  } else if (errno != EAGAIN && errno != EINTR) {
    channel_error_ = errno;
  }
}

void CompletionQueue::SetPoller(std::shared_ptr<QueuePoller> poller) {
  poller_ = std::move(poller);
  Expect();
}

void CompletionQueue::Expect() {
  if (poller_) poller_->Expect();
}

void CompletionQueue::Attach(QueuePair& queue_pair) {
  by_serial_[queue_pair.serial()] = by_number_[queue_pair.number()] = &queue_pair;
}

void CompletionQueue::Detach(QueuePair& queue_pair) {
  by_serial_.erase(queue_pair.serial());
  by_number_.erase(queue_pair.number());
}

}  // namespace rdma_rpc::verbs

#endif
