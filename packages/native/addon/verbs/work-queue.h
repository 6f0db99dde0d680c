#pragma once

#include <vector>

#include "work-request.h"

namespace rdma_rpc::verbs {

// The requests in a send or receive queue, oldest first. A slot is free only once a completion for it, or for a later
// request, has been polled.
class WorkQueue {
 public:
  static constexpr uint32_t kSequenceMask = (1u << 31) - 1;

  explicit WorkQueue(uint32_t depth) : depth_(depth) {
    while (mask_ + 1 < depth) mask_ = mask_ * 2 + 1;
    entries_.resize(mask_ + 1);
  }

  uint32_t room() const { return depth_ - (next_ - oldest_); }
  // The sequence number that the request `ahead` places after the next one will have.
  uint32_t sequence(uint32_t ahead = 0) const { return (next_ + ahead) & kSequenceMask; }
  void Append(PostedRequest entry) { entries_[next_++ & mask_] = std::move(entry); }

  // Frees every slot up to that of `sequence`, and returns its entry, or null if it is not outstanding.
  const PostedRequest* RetireThrough(uint32_t sequence) {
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
  std::vector<PostedRequest> entries_;
};

}  // namespace rdma_rpc::verbs
