#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include "batch-pump.h"

namespace rdma_rpc::verbs {

// Apart from the pump, because the poller keeps it through a Poll in which JavaScript closes everything.
class BatchPump::Source final : public PollSource {
 public:
  Source(CompletionQueue& completions, PollMode mode, Napi::Uint32Array records, Napi::Value listener)
      : PollSource(listener.Env(), mode),
        completions_(completions),
        records_(records.Data()),
        records_owner_(Napi::Persistent(records)),
        listener_(listener),
        watcher_(listener.Env(), completions.fd(), [this](int) {
          completions_.OnReadable();
          Activate();
        }) {}

  int Fill() {
    Completion batch[CompletionQueue::kMaxBatch];
    int count;
    try {
      if (arm_error_ != 0) throw VerbError("ibv_req_notify_cq", arm_error_);
      count = completions_.Poll(batch);
    } catch (const VerbError& error) {
      // The queue itself has failed, which ends the link as a failed request does.
      batch[0] = {0, Operation::kReceive, IBV_WC_FATAL_ERR, 0, static_cast<uint32_t>(error.number)};
      count = 1;
    }
    for (int index = 0; index < count; index++) {
      const Completion& completion = batch[index];
      uint32_t* record = records_ + index * kRecordWords;
      record[0] = static_cast<uint32_t>(completion.operation);
      record[1] = completion.status;
      record[2] = static_cast<uint32_t>(completion.id);
      record[3] = completion.status == IBV_WC_SUCCESS ? completion.byte_length : completion.vendor_error;
    }
    return count;
  }

  void Stop() {
    StopPolling();
    watcher_.Close();
    listener_.Reset();
    records_owner_.Reset();
  }

 private:
  bool Poll() override {
    const int count = Fill();
    if (count == 0) return false;
    listener_.Call({Napi::Number::New(listener_.env(), count)});
    return true;
  }

  void Arm() override {
    try {
      completions_.Arm();
    } catch (const VerbError& error) {
      arm_error_ = error.number;
    }
  }

  CompletionQueue& completions_;
  // The array is the library's own and never reaches user code, so nothing detaches it.
  uint32_t* const records_;
  Napi::Reference<Napi::Uint32Array> records_owner_;
  Callback listener_;
  FdWatcher watcher_;
  int arm_error_ = 0;
};

BatchPump::BatchPump(QueuePair& queue_pair, CompletionQueue& completions, MemoryRegion& region, Layout layout,
                     PollMode mode, Napi::Uint32Array records, Napi::Value listener)
    : queue_pair_(queue_pair), region_(region), layout_(layout) {
  if (records.ElementLength() < kRecordsWords) throw VerbError("ibv_poll_cq", EINVAL, "the records are too few");
  for (VerbsObject* parent : std::initializer_list<VerbsObject*>{&queue_pair, &completions, &region})
    AddParent(*parent);
  Repost(layout.receive_slots);
  source_ = std::make_shared<Source>(completions, mode, records, listener);
  source_->Activate();
}

void BatchPump::Release() {
  if (source_) std::exchange(source_, nullptr)->Stop();
}

void BatchPump::Send(size_t offset, uint32_t length, uint32_t id, bool is_signalled, uint32_t reposts) {
  if (!is_open()) throw VerbError("ibv_post_send", EBADF, "the batch pump is closed");
  if (reposts > 0) Repost(reposts);
  queue_pair_.Post(region_, {static_cast<double>(id), Operation::kSend, offset, length, is_signalled, true});
  source_->Activate();
}

void BatchPump::Repost(uint32_t count) {
  Request chain[QueuePair::kMaxChain];
  while (count > 0) {
    const uint32_t chained = std::min(count, QueuePair::kMaxChain);
    for (uint32_t index = 0; index < chained; index++) {
      const uint32_t slot = next_receive_slot_;
      chain[index] = {static_cast<double>(slot), Operation::kReceive, size_t{slot} * layout_.slot_bytes,
                      layout_.slot_bytes};
      next_receive_slot_ = slot + 1 == layout_.receive_slots ? 0 : slot + 1;
    }
    queue_pair_.PostReceives(region_, chain, chained);
    count -= chained;
  }
}

int BatchPump::Drain() { return source_->Fill(); }

void BatchPump::Expect() { source_->Activate(); }

}  // namespace rdma_rpc::verbs

#endif
