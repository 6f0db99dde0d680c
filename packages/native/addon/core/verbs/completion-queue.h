#pragma once

#include <deque>
#include <unordered_map>

#include "context.h"
#include "work-request.h"

namespace rdma_rpc::verbs {

class QueuePair;

// A binding's way of polling a queue without being asked by the program.
class QueuePoller {
 public:
  virtual ~QueuePoller() = default;
  // A completion or an answer is on its way.
  virtual void Expect() = 0;
  // The queue is not used after this.
  virtual void Stop() = 0;
};

// A completion queue, with a completion channel of its own.
class CompletionQueue final : public Watchable {
 public:
  static constexpr const char* kName = "completion queue";
  static constexpr int kMaxPolled = 32;

  CompletionQueue(Context& context, int entries);
  ~CompletionQueue() override { Release(); }

  const std::shared_ptr<ibv_cq>& raw() const { return cq_; }
  int fd() const { return cq_->channel->fd; }
  std::vector<int> Descriptors() override { return {fd()}; }

  // Fills in up to kMaxPolled completions, and frees their slots. Returns 0 only if the queue is empty.
  int Poll(Completion* into);
  // Makes the next completion fire the descriptor. Poll afterwards, for those that came before.
  void Arm();
  // Takes and acks the event behind a readable descriptor. If the device is gone, Poll and Arm throw from then on.
  void OnReadable() override;
  // Takes the completions out of the device's queue, and keeps them for Poll. Destroying a queue pair may discard its
  // own. Nobody needs waking for them: they have fired the descriptor already, if it was armed.
  void SaveCompletions() noexcept;

  // Hands the queue to the thread's poller, until it closes.
  void SetPoller(std::shared_ptr<QueuePoller> poller);
  QueuePoller* poller() const { return poller_.get(); }
  // Tells the poller, if there is one, that a completion or an answer is on its way.
  void Expect();

  void Attach(QueuePair& queue_pair);
  void Detach(QueuePair& queue_pair);

 private:
  int PollDevice(Completion* into);
  QueuePair* OwnerOf(const ibv_wc& polled) const;
  void Release() override;

  std::shared_ptr<ibv_cq> cq_;
  std::shared_ptr<QueuePoller> poller_;
  std::unordered_map<uint32_t, QueuePair*> by_serial_, by_number_;
  std::deque<Completion> saved_;
  bool is_armed_ = false;
  int channel_error_ = 0;
};

}  // namespace rdma_rpc::verbs
