#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "verbs-object.h"

namespace rdma_rpc::verbs {

// In the order of `Operation` in src/rdma/bindings.ts.
enum class Operation : uint8_t { kSend, kReceive, kRead, kWrite, kFetchAdd, kCompareSwap, kBind, kInvalidate };

struct Completion {
  double id;
  Operation operation;
  int status;
  uint32_t byte_length;
  uint32_t vendor_error;
};

// The requests in one work queue, oldest first. A slot is free only once a completion for it, or for a later request,
// has been polled. A failed completion says almost nothing about its request, so the rest is remembered here.
class Ledger {
 public:
  struct Entry {
    double id;
    Operation operation;
    uint32_t byte_length;
    std::shared_ptr<VerbsObject> region;
  };

  static constexpr uint32_t kSequenceMask = (1u << 31) - 1;

  explicit Ledger(uint32_t depth) : depth_(depth) {
    while (mask_ + 1 < depth) mask_ = mask_ * 2 + 1;
    entries_.resize(mask_ + 1);
  }

  uint32_t room() const { return depth_ - (next_ - oldest_); }
  // The sequence number that the request `ahead` places after the next one will have.
  uint32_t sequence(uint32_t ahead = 0) const { return (next_ + ahead) & kSequenceMask; }
  void Append(Entry entry) { entries_[next_++ & mask_] = std::move(entry); }

  // Frees every slot up to that of `sequence`, and returns its entry, or null if it is not outstanding.
  const Entry* RetireThrough(uint32_t sequence) {
    const uint32_t earlier = (sequence - oldest_) & kSequenceMask;
    if (earlier >= next_ - oldest_) return nullptr;
    for (uint32_t count = 0; count <= earlier; count++) entries_[oldest_++ & mask_].region.reset();
    return &entries_[sequence & mask_];
  }

  void Clear() {
    for (; oldest_ != next_; oldest_++) entries_[oldest_ & mask_].region.reset();
  }

 private:
  const uint32_t depth_;
  uint32_t mask_ = 0;
  uint32_t oldest_ = 0;
  uint32_t next_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace rdma_rpc::verbs
