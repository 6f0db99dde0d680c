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

// Beyond every device. It is checked before the device is asked, because a record of each slot is allocated too.
inline uint32_t CheckDepth(const char* verb, uint32_t depth) {
  if (depth > 1 << 20) throw OsError(verb, EINVAL, "the queue is deeper than the device allows");
  return depth;
}

}  // namespace rdma_rpc::verbs
