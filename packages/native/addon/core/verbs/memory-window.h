#pragma once

#include "memory-region.h"
#include "queue-pair.h"

namespace rdma_rpc::verbs {

// A type 2 window. A bound one blocks the destruction of its queue pair and of its region, so it is a child of both.
class MemoryWindow final : public VerbsObject {
 public:
  static constexpr const char* kName = "memory window";

  explicit MemoryWindow(QueuePair& queue_pair);

  uint32_t kernel_handle() const { return mw_->handle; }
  uint32_t rkey() const { return rkey_; }

  // Both post a signalled request. A bind returns the window's new key; the keys repeat after 256 binds.
  uint32_t PostBind(double id, MemoryRegion& region, size_t offset, size_t length, int access);
  void PostInvalidate(double id);

 private:
  void Release() override { mw_.reset(); }

  QueuePair& queue_pair_;
  // Of the latest bind. It stays a parent until the next, as an invalidation takes effect only when it completes.
  MemoryRegion* region_ = nullptr;
  std::shared_ptr<ibv_mw> mw_;
  uint32_t rkey_;
  bool is_bound_ = false;
};

}  // namespace rdma_rpc::verbs
