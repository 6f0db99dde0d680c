#include "core/verbs/availability.h"
#if RDMA_RPC_HAS_VERBS

#include "arguments.h"
#include "core/verbs/queue-pair.h"

namespace rdma_rpc::verbs {
namespace {

Request ReadRequest(Arguments arguments, const char* verb, Operation operation) {
  return {ToDouble(arguments[2]), operation, &Unwrap<MemoryRegion>(arguments[3], verb), To<size_t>(arguments[4]),
          To<uint32_t>(arguments[5])};
}

BINDING(void, post) {
  const auto operation = static_cast<Operation>(To<uint8_t>(arguments[1]));
  if (operation == Operation::kReceive && dynamic_cast<SharedReceiveQueue*>(&UnwrapAny(arguments[0])) != nullptr) {
    auto& queue = Unwrap<SharedReceiveQueue>(arguments[0], "ibv_post_srq_recv");
    const Request request = ReadRequest(arguments, "ibv_post_srq_recv", operation);
    return queue.PostReceives(&request, 1);
  }
  const char* verb = operation == Operation::kReceive ? "ibv_post_recv" : "ibv_post_send";
  auto& pair = Unwrap<QueuePair>(arguments[0], verb);
  SendRequest request{ReadRequest(arguments, verb, operation)};
  if (operation == Operation::kReceive) return pair.PostReceives(&request, 1);
  if (operation != Operation::kSend) {
    request.remote_address = ToUint64(arguments[6]);
    request.rkey = To<uint32_t>(arguments[7]);
  }
  if (!arguments[8].IsUndefined()) request.add_or_expected = ToUint64(arguments[8]);
  if (!arguments[9].IsUndefined()) request.swap = ToUint64(arguments[9]);
  pair.Post(request);
}

// Posts the requests that JavaScript has written into an array, so that the data path crosses into native code once for
// each message, with no handle or argument to check. The ranges are checked as for any request.
class Poster {
 public:
  // The number of receives, and whether the SEND is signalled. Then come the SEND, which a length of 0 leaves out, and
  // the receives.
  static constexpr size_t kHeaderWords = 2;
  // A region's lkey, an offset, a length and an id.
  static constexpr size_t kRequestWords = 4;
  static constexpr size_t kWords = kHeaderWords + kRequestWords * (1 + ReceiveSlots::kMaxChain);

  Poster(QueuePair& pair, Napi::Uint32Array words)
      : pair_(Share(pair)), words_(words.Data()), words_owner_(Napi::Persistent(words)) {}

  // The receives go first, because the SEND may carry the credit for them.
  void Post() {
    if (!pair_->is_open()) throw OsError("ibv_post_send", EBADF, "the queue pair is closed");
    if (words_[0] > 0) PostReceives(std::min(words_[0], ReceiveSlots::kMaxChain));
    if (words_[kHeaderWords + 2] == 0) return;
    pair_->Post({Read(0, "ibv_post_send", Operation::kSend, pair_->domain()), words_[1] != 0});
  }

 private:
  void PostReceives(uint32_t count) {
    Request receives[ReceiveSlots::kMaxChain];
    for (uint32_t index = 0; index < count; index++) {
      receives[index] = Read(1 + index, "ibv_post_recv", Operation::kReceive, pair_->receive_domain());
    }
    pair_->PostReceives(receives, count);
  }

  Request Read(uint32_t index, const char* verb, Operation operation, const ProtectionDomain& domain) const {
    const uint32_t* request = words_ + kHeaderWords + index * kRequestWords;
    return {static_cast<double>(request[3]), operation, &domain.RegionOf(verb, request[0]), request[1], request[2]};
  }

  const std::shared_ptr<QueuePair> pair_;
  const uint32_t* const words_;
  const Napi::Reference<Napi::Uint32Array> words_owner_;
};

BINDING(Napi::Value, createPoster) {
  auto& pair = Unwrap<QueuePair>(arguments[0], "ibv_post_send");
  const auto poster = std::make_shared<Poster>(pair, ToWords(arguments[1], Poster::kWords));
  const auto post = [poster](Arguments call) {
    try {
      poster->Post();
    } catch (const OsError& error) {
      throw ToJavaScript(call.Env(), error);
    }
  };
  return Napi::Function::New(arguments.Env(), post, "post");
}

}  // namespace
}  // namespace rdma_rpc::verbs

#endif
