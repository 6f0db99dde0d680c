#include "core/verbs/availability.h"
#if RDMA_RPC_HAS_VERBS

#include "completion-poller.h"

namespace rdma_rpc::verbs {

CompletionPoller::CompletionPoller(CompletionQueue& queue, PollMode mode, Napi::Uint32Array records,
                                   Napi::Value listener)
    : PollSource(listener.Env(), mode),
      queue_(queue),
      records_(records.Data()),
      records_owner_(Napi::Persistent(records)),
      listener_(listener),
      watcher_(listener.Env(), queue.fd(), [this](int) {
        queue_.OnReadable();
        Activate();
      }) {}

int CompletionPoller::Fill() {
  Completion polled[CompletionQueue::kMaxPolled];
  int count;
  try {
    if (arm_error_ != 0) throw OsError("ibv_req_notify_cq", arm_error_);
    count = queue_.Poll(polled);
  } catch (const OsError& error) {
    polled[0] = {0, Operation::kReceive, IBV_WC_FATAL_ERR, 0, static_cast<uint32_t>(error.number), 0};
    count = 1;
  }
  for (int index = 0; index < count; index++) {
    const Completion& completion = polled[index];
    uint32_t* record = records_ + index * kRecordWords;
    record[0] = completion.queue_pair;
    record[1] = static_cast<uint32_t>(completion.operation) | completion.status << 8;
    record[2] = static_cast<uint32_t>(completion.id);
    record[3] = completion.status == IBV_WC_SUCCESS ? completion.byte_length : completion.vendor_error;
  }
  return count;
}

void CompletionPoller::Stop() {
  StopPolling();
  watcher_.Close();
  listener_.Reset();
  records_owner_.Reset();
}

bool CompletionPoller::Poll() {
  const int count = Fill();
  if (count == 0) return false;
  listener_.Call({Napi::Number::New(listener_.env(), count)});
  return true;
}

void CompletionPoller::Arm() {
  try {
    queue_.Arm();
  } catch (const OsError& error) {
    arm_error_ = error.number;
  }
}

}  // namespace rdma_rpc::verbs

#endif
