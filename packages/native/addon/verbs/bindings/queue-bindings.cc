#include "verbs/availability.h"
#if RDMA_RPC_HAS_VERBS

#include "arguments.h"
#include "verbs/batch-pump.h"

namespace rdma_rpc::verbs {
namespace {

Napi::Value CreateCompletionQueue(Arguments arguments) {
  const Napi::Env env = arguments.Env();
  auto queue = std::make_shared<CompletionQueue>(Unwrap<Context>(arguments[0], "ibv_create_cq"), To<int>(arguments[1]));
  return Fields(env)("handle", Wrap(env, queue))("serial", queue->serial())("entries", queue->raw()->cqe);
}

Napi::Value PollCompletions(Arguments arguments) {
  const Napi::Env env = arguments.Env();
  std::vector<Completion> batch(CompletionQueue::kMaxBatch);
  batch.resize(Unwrap<CompletionQueue>(arguments[0], "ibv_poll_cq").Poll(batch.data()));
  return ToArray(env, batch, [&](const Completion& completion) {
    Fields fields(env);
    fields("id", completion.id)("operation", static_cast<int>(completion.operation))("status", completion.status);
    return fields("byteLength", completion.byte_length)("vendorError", completion.vendor_error);
  });
}

void ArmCompletions(Arguments arguments) { Unwrap<CompletionQueue>(arguments[0], "ibv_req_notify_cq").Arm(); }

Napi::Value CreateQueuePair(Arguments arguments) {
  const Napi::Env env = arguments.Env();
  const char* verb = "rdma_create_qp";
  const QueuePair::Shape shape{To<uint32_t>(arguments[4]), To<uint32_t>(arguments[5]), To<uint16_t>(arguments[6])};
  auto pair = std::make_shared<QueuePair>(
      Unwrap<CmId>(arguments[0], verb), Unwrap<ProtectionDomain>(arguments[1], verb),
      Unwrap<CompletionQueue>(arguments[2], verb), Unwrap<CompletionQueue>(arguments[3], verb), shape);
  Fields fields(env);
  fields("handle", Wrap(env, pair))("serial", pair->serial());
  return fields("number", pair->number())("inlineBytes", pair->inline_bytes());
}

void Post(Arguments arguments) {
  Request request{ToDouble(arguments[2]), static_cast<Operation>(To<uint8_t>(arguments[1])), To<size_t>(arguments[4]),
                  To<uint32_t>(arguments[5])};
  const bool is_receive = request.operation == Operation::kReceive;
  const char* verb = is_receive ? "ibv_post_recv" : "ibv_post_send";
  auto& pair = Unwrap<QueuePair>(arguments[0], verb);
  auto& region = Unwrap<MemoryRegion>(arguments[3], verb);
  if (is_receive) return pair.PostReceives(region, &request, 1);
  if (request.operation != Operation::kSend) {
    request.remote_address = ToUint64(arguments[6]);
    request.rkey = To<uint32_t>(arguments[7]);
  }
  if (!arguments[8].IsUndefined()) request.add_or_expected = ToUint64(arguments[8]);
  if (!arguments[9].IsUndefined()) request.swap = ToUint64(arguments[9]);
  request.may_inline = request.operation == Operation::kSend || request.operation == Operation::kWrite;
  pair.Post(region, request);
}

Napi::Value CreateBatchPump(Arguments arguments) {
  const Napi::Env env = arguments.Env();
  const char* verb = "ibv_post_recv";
  if (!arguments[6].IsTypedArray() || arguments[6].As<Napi::TypedArray>().TypedArrayType() != napi_uint32_array) {
    throw Napi::TypeError::New(env, "Expected a Uint32Array.");
  }
  const BatchPump::Layout layout{To<uint32_t>(arguments[3]), To<uint32_t>(arguments[4])};
  auto pump =
      std::make_shared<BatchPump>(Unwrap<QueuePair>(arguments[0], verb), Unwrap<CompletionQueue>(arguments[1], verb),
                                  Unwrap<MemoryRegion>(arguments[2], verb), layout, ParsePollMode(arguments[5]),
                                  arguments[6].As<Napi::Uint32Array>(), arguments[7]);

  // Closures, so that the data path has no handle to check. Post checks the range.
  const auto send = [pump](Arguments call) {
    const auto number = [&](size_t index) { return call[index].As<Napi::Number>().Uint32Value(); };
    try {
      pump->Send(number(0), number(1), number(2), ToBool(call[3]), number(4));
    } catch (const VerbError& error) {
      throw ToJavaScript(call.Env(), error);
    }
  };
  const auto drain = [pump](Arguments call) {
    return Napi::Number::New(call.Env(), pump->is_open() ? pump->Drain() : 0);
  };
  const auto expect = [pump](Arguments) {
    if (pump->is_open()) pump->Expect();
  };
  Fields fields(env);
  fields("send", Napi::Function::New(env, send, "send"))("drain", Napi::Function::New(env, drain, "drain"));
  return fields("expect", Napi::Function::New(env, expect, "expect"));
}

const Module kModule([](Napi::Env, Napi::Object all) {
  const Napi::Object exports = VerbsExports(all);
  ExportVerb<CreateCompletionQueue>(exports, "createCompletionQueue");
  ExportVerb<PollCompletions>(exports, "pollCompletions");
  ExportVerb<ArmCompletions>(exports, "armCompletions");
  ExportVerb<CreateQueuePair>(exports, "createQueuePair");
  ExportVerb<Post>(exports, "post");
  ExportVerb<CreateBatchPump>(exports, "createBatchPump");
});

}  // namespace
}  // namespace rdma_rpc::verbs

#endif
