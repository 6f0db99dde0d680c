#pragma once

#include "poller/poller.h"
#include "queue-pair.h"

namespace rdma_rpc::verbs {

// The data path of an rdma link: one call sends a batch and reposts receives, and one callback delivers a batch of
// completions. What to send, to signal and to repost is decided in TypeScript.
class BatchPump final : public VerbsObject {
 public:
  static constexpr const char* kName = "batch pump";

  // A completion in the array that JavaScript reads: operation, status, id, and byte length or else vendor error.
  static constexpr size_t kRecordWords = 4;
  static constexpr size_t kRecordsWords = kRecordWords * CompletionQueue::kMaxBatch;

  // The region begins with the receive buffers, which are posted in a circle.
  struct Layout {
    uint32_t slot_bytes;
    uint32_t receive_slots;
  };

  // Posts every receive buffer. `listener` gets the number of records.
  BatchPump(QueuePair& queue_pair, CompletionQueue& completions, MemoryRegion& region, Layout layout, PollMode mode,
            Napi::Uint32Array records, Napi::Value listener);
  ~BatchPump() override { Release(); }

  // Reposts first, because the batch may carry the credit for those buffers.
  void Send(size_t offset, uint32_t length, uint32_t id, bool is_signalled, uint32_t reposts);
  // Fills in the records without calling the listener.
  int Drain();
  // Has the poller expect a completion.
  void Expect();

 private:
  class Source;

  void Repost(uint32_t count);
  void Release() override;

  QueuePair& queue_pair_;
  MemoryRegion& region_;
  const Layout layout_;
  uint32_t next_receive_slot_ = 0;
  std::shared_ptr<Source> source_;
};

}  // namespace rdma_rpc::verbs
