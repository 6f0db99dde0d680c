#pragma once

#include "core/verbs/completion-queue.h"
#include "poller/poller.h"
#include "support/fd-watcher.h"

namespace rdma_rpc::verbs {

// Polls a completion queue from the thread's poller, and hands JavaScript many completions with one call.
// It is apart from the queue, because the poller keeps it through a Poll in which JavaScript closes everything.
class CompletionPoller final : public PollSource, public QueuePoller {
 public:
  // A completion in the array that JavaScript reads: the queue pair's serial, the operation plus 256 times the status,
  // the id, and the byte length or else the vendor error. A serial of 0 says that the queue itself has failed.
  static constexpr size_t kRecordWords = 4;
  static constexpr size_t kRecordsWords = kRecordWords * CompletionQueue::kMaxPolled;

  // `listener` gets the number of records.
  CompletionPoller(CompletionQueue& queue, PollMode mode, Napi::Uint32Array records, Napi::Value listener);

  // Fills in the records without calling the listener, and returns their number.
  int Fill();
  void Expect() override { Activate(); }
  void Stop() override;

 private:
  bool Poll() override;
  void Arm() override;

  CompletionQueue& queue_;
  // The array is the library's own and never reaches user code, so nothing detaches it.
  uint32_t* const records_;
  Napi::Reference<Napi::Uint32Array> records_owner_;
  Callback listener_;
  FdWatcher watcher_;
  int arm_error_ = 0;
};

}  // namespace rdma_rpc::verbs
