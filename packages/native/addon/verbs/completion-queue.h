#pragma once

#include <unordered_map>

#include "context.h"
#include "ledger.h"

namespace rdma_rpc::verbs {

class QueuePair;

// A completion queue, with a completion channel of its own.
class CompletionQueue final : public Watchable {
 public:
  static constexpr const char* kName = "completion queue";
  static constexpr int kMaxBatch = 32;

  CompletionQueue(Context& context, int entries);
  ~CompletionQueue() override { Release(); }

  ibv_cq* raw() const { return cq_.get(); }
  uint32_t serial() const { return serial_; }
  int fd() const { return channel_->fd; }

  // Fills in up to kMaxBatch completions, and frees their slots. Returns 0 only if the queue is empty.
  int Poll(Completion* into);
  // Makes the next completion fire the descriptor. Poll afterwards, for those that came before.
  void Arm();
  // Takes and acks the event behind a readable descriptor. If the device is gone, Poll and Arm throw from then on.
  void OnReadable() override;

  void Attach(QueuePair& queue_pair);
  void Detach(QueuePair& queue_pair);

 private:
  std::vector<int> Descriptors() override { return {fd()}; }
  void Release() override;

  const Library& library_ = library();
  const uint32_t serial_ = NextSerial();
  std::shared_ptr<ibv_comp_channel> channel_;
  std::shared_ptr<ibv_cq> cq_;
  std::unordered_map<uint32_t, QueuePair*> queue_pairs_;
  bool is_armed_ = false;
  int channel_error_ = 0;
};

}  // namespace rdma_rpc::verbs
