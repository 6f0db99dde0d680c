#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "work-request.h"

namespace rdma_rpc::verbs {

// The requests in a send queue, oldest first. A slot is free only once a completion for it, or for a later request, has
// been polled.
class SendRing {
 public:
  static constexpr uint32_t kSequenceMask = (1u << 31) - 1;

  explicit SendRing(uint32_t depth) : depth_(depth) {
    while (mask_ + 1 < depth) mask_ = mask_ * 2 + 1;
    entries_.resize(mask_ + 1);
  }

  uint32_t room() const { return depth_ - (next_ - oldest_); }
  // The sequence number that the next request will have.
  uint32_t sequence() const { return next_ & kSequenceMask; }
  void Append(PostedRequest entry) { entries_[next_++ & mask_] = std::move(entry); }

  // Frees every slot up to that of `sequence`. Returns its entry, which is valid until the next call, or null if it is
  // not outstanding.
  const PostedRequest* RetireThrough(uint32_t sequence) {
    const uint32_t earlier = (sequence - oldest_) & kSequenceMask;
    if (earlier >= next_ - oldest_) return RetireOvertaken(sequence);
    for (uint32_t count = 0; count <= earlier; count++, oldest_++) {
      PostedRequest& entry = entries_[oldest_ & mask_];
      if (count < earlier && entry.operation == Operation::kRead) overtaken_.emplace_back(oldest_, std::move(entry));
      entry.region.reset();
    }
    return &entries_[sequence & mask_];
  }

  void Clear() {
    for (; oldest_ != next_; oldest_++) entries_[oldest_ & mask_].region.reset();
    overtaken_.clear();
  }

 private:
  const PostedRequest* RetireOvertaken(uint32_t sequence) {
    const auto found = std::find_if(overtaken_.begin(), overtaken_.end(),
                                    [&](const auto& read) { return (read.first & kSequenceMask) == sequence; });
    if (found == overtaken_.end()) return nullptr;
    retired_ = std::move(found->second);
    retired_.region.reset();
    overtaken_.erase(found);
    return &retired_;
  }

  const uint32_t depth_;
  uint32_t mask_ = 0;
  uint32_t oldest_ = 0;
  uint32_t next_ = 0;
  std::vector<PostedRequest> entries_;
  // Soft-iWARP completes later requests ahead of a READ, whose slot it has freed by then. Each READ is signalled,
  // so its own completion follows.
  std::vector<std::pair<uint32_t, PostedRequest>> overtaken_;
  PostedRequest retired_{};
};

}  // namespace rdma_rpc::verbs
