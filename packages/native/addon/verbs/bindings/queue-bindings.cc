#include "core/verbs/availability.h"
#if RDMA_RPC_HAS_VERBS

#include "arguments.h"
#include "core/verbs/queue-pair.h"
#include "support/background-work.h"
#include "verbs/completion-poller.h"

namespace rdma_rpc::verbs {
namespace {

BINDING(Napi::Value, createCompletionQueue) {
  const Napi::Env env = arguments.Env();
  auto queue = std::make_shared<CompletionQueue>(Unwrap<Context>(arguments[0], "ibv_create_cq"), To<int>(arguments[1]));
  return Fields(env)("handle", Wrap(env, queue))("entries", queue->raw()->cqe);
}

BINDING(Napi::Value, pollCompletions) {
  const Napi::Env env = arguments.Env();
  std::vector<Completion> polled(CompletionQueue::kMaxPolled);
  polled.resize(Unwrap<CompletionQueue>(arguments[0], "ibv_poll_cq").Poll(polled.data()));
  return ToArray(env, polled, [&](const Completion& completion) {
    Fields fields(env);
    fields("id", completion.id)("status", completion.status)("byteLength", completion.byte_length);
    return fields("queuePair", completion.queue_pair);
  });
}

BINDING(void, armCompletions) { Unwrap<CompletionQueue>(arguments[0], "ibv_req_notify_cq").Arm(); }

BINDING(void, startPolling) {
  auto& queue = Unwrap<CompletionQueue>(arguments[0], "ibv_poll_cq");
  if (queue.poller() != nullptr) throw OsError("ibv_poll_cq", EBUSY, "the queue is polled already");
  const auto records = ToWords(arguments[2], CompletionPoller::kRecordsWords);
  queue.SetPoller(std::make_shared<CompletionPoller>(queue, ParsePollMode(arguments[1]), records, arguments[3]));
}

BINDING(int, fillRecords) {
  const bool is_open = UnwrapAny(arguments[0]).is_open();
  QueuePoller* poller = is_open ? Unwrap<CompletionQueue>(arguments[0], "ibv_poll_cq").poller() : nullptr;
  return poller == nullptr ? 0 : static_cast<CompletionPoller*>(poller)->Fill();
}

BINDING(Napi::Value, createSharedReceiveQueue) {
  auto& domain = Unwrap<ProtectionDomain>(arguments[0], "ibv_create_srq");
  return Wrap(arguments.Env(), std::make_shared<SharedReceiveQueue>(domain, To<uint32_t>(arguments[1])));
}

BINDING(void, setReceiveLimit) {
  Unwrap<SharedReceiveQueue>(arguments[0], "ibv_modify_srq").SetLimit(To<uint32_t>(arguments[1]));
}

QueuePair::Plan ReadPlan(Arguments arguments) {
  const char* verb = "rdma_create_qp";
  const bool shares_receives = !arguments[5].IsNumber();
  return {Share(Unwrap<CmId>(arguments[0], verb)),
          Share(Unwrap<ProtectionDomain>(arguments[1], verb)),
          Share(Unwrap<CompletionQueue>(arguments[2], verb)),
          Share(Unwrap<CompletionQueue>(arguments[3], verb)),
          shares_receives ? Share(Unwrap<SharedReceiveQueue>(arguments[5], verb)) : nullptr,
          To<uint32_t>(arguments[4]),
          shares_receives ? 0 : To<uint32_t>(arguments[5]),
          To<uint16_t>(arguments[6])};
}

Napi::Value DescribeQueuePair(Napi::Env env, const QueuePair::Plan& plan, QueuePair::Allocation allocation) {
  const auto pair = std::make_shared<QueuePair>(plan, std::move(allocation));
  Fields fields(env);
  fields("handle", Wrap(env, pair))("serial", pair->serial());
  return fields("number", pair->number())("inlineBytes", pair->inline_bytes());
}

BINDING(Napi::Value, createQueuePair) {
  const QueuePair::Plan plan = ReadPlan(arguments);
  return DescribeQueuePair(arguments.Env(), plan, QueuePair::Prepare(plan)());
}

BINDING(Napi::Value, createQueuePairInBackground) {
  const QueuePair::Plan plan = ReadPlan(arguments);
  const auto allocation = std::make_shared<QueuePair::Allocation>();
  return BackgroundWork::Start(
      arguments.Env(), [allocation, allocate = QueuePair::Prepare(plan)] { *allocation = allocate(); },
      [allocation, plan](Napi::Env env) { return DescribeQueuePair(env, plan, std::move(*allocation)); });
}

}  // namespace
}  // namespace rdma_rpc::verbs

#endif
