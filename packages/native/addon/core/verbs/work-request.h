#pragma once

#include "memory-region.h"

namespace rdma_rpc::verbs {

// In the order of `Operation` in src/verbs/base/bindings.ts.
enum class Operation : uint8_t { kSend, kReceive, kRead, kWrite, kFetchAdd, kCompareSwap, kBind, kInvalidate };

// A request with one scatter entry, which is all that every card takes.
struct Request {
  double id;
  Operation operation;
  MemoryRegion* region;
  size_t offset;
  uint32_t length;
};

struct SendRequest : Request {
  bool is_signalled = true;
  uint64_t remote_address = 0;
  uint32_t rkey = 0;
  uint64_t add_or_expected = 0;
  uint64_t swap = 0;
};

struct Completion {
  double id;
  Operation operation;
  int status;
  uint32_t byte_length;
  uint32_t vendor_error;
  // Its serial.
  uint32_t queue_pair;
};

// What is remembered of a request until its completion, which after a failure says almost nothing about it.
struct PostedRequest {
  double id;
  Operation operation;
  uint32_t byte_length;
  std::shared_ptr<VerbsObject> region;
};

// Receives that are posted with one call, and so ring one doorbell.
class ReceiveChain {
 public:
  static constexpr uint32_t kCapacity = 32;

  // `wr_id_of` gets the position of each in the chain.
  template <typename WrIdOf>
  ReceiveChain(const char* verb, const ProtectionDomain& domain, const Request* requests, uint32_t count,
               WrIdOf wr_id_of)
      : count_(count) {
    if (count == 0 || count > kCapacity) throw OsError(verb, EINVAL, "the chain is empty or too long");
    for (uint32_t index = 0; index < count; index++) {
      const Request& request = requests[index];
      const uint64_t address = request.region->AddressOf(verb, domain, request.offset, request.length);
      entries_[index] = {address, request.length, request.region->raw()->lkey};
      chain_[index] = {wr_id_of(index), index + 1 < count ? &chain_[index + 1] : nullptr, &entries_[index],
                       request.length == 0 ? 0 : 1};
    }
  }

  // Returns the verb's result. A chain stops at the request that is refused, and those before it are `posted`.
  template <typename Queue>
  int Post(int (*post)(Queue*, ibv_recv_wr*, ibv_recv_wr**), Queue* queue, uint32_t& posted) {
    ibv_recv_wr* refused = chain_;
    const int result = post(queue, chain_, &refused);
    posted = result == 0 ? count_ : refused - chain_;
    return result;
  }

 private:
  const uint32_t count_;
  ibv_sge entries_[kCapacity];
  ibv_recv_wr chain_[kCapacity];
};

// Beyond every device. It is checked before the device is asked, because a record of each slot is allocated too.
inline uint32_t CheckDepth(const char* verb, uint32_t depth) {
  if (depth > 1 << 20) throw OsError(verb, EINVAL, "the queue is deeper than the device allows");
  return depth;
}

}  // namespace rdma_rpc::verbs
