#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include "memory-window.h"

namespace rdma_rpc::verbs {
namespace {

// The most that mlx5 binds. No device reports its limit, and a failed bind ends the queue pair.
constexpr size_t kMaxWindowBytes = size_t{1} << 31;

}  // namespace

MemoryWindow::MemoryWindow(QueuePair& queue_pair) : queue_pair_(queue_pair) {
  AddParent(queue_pair);
  mw_.reset(Check("ibv_alloc_mw", ibv_alloc_mw(queue_pair.domain().raw().get(), IBV_MW_TYPE_2)), ibv_dealloc_mw);
  rkey_ = mw_->rkey;
}

uint32_t MemoryWindow::PostBind(double id, MemoryRegion& region, size_t offset, size_t length, int access) {
  if (is_bound_) throw OsError("ibv_post_send", EBUSY, "the window is still bound");
  if (length == 0 || length > kMaxWindowBytes) throw OsError("ibv_post_send", EINVAL, "a window holds 1 byte to 2 GiB");
  const uint64_t address = region.AddressOf("ibv_post_send", queue_pair_.domain(), offset, length);
  ibv_send_wr request{};
  request.opcode = IBV_WR_BIND_MW;
  request.send_flags = IBV_SEND_SIGNALED;
  request.bind_mw.mw = mw_.get();
  request.bind_mw.rkey = ibv_inc_rkey(rkey_);
  request.bind_mw.bind_info = {region.raw().get(), address, length, static_cast<unsigned>(access)};
  queue_pair_.PostRequest(request, id, Operation::kBind, &region);

  if (region_ != &region) {
    AddParent(region);
    if (region_ != nullptr) RemoveParent(*region_);
    region_ = &region;
  }
  is_bound_ = true;
  // Providers name the window of a bind by this field, and leave it to their caller to keep it current.
  return mw_->rkey = rkey_ = ibv_inc_rkey(rkey_);
}

void MemoryWindow::PostInvalidate(double id) {
  if (!is_bound_) throw OsError("ibv_post_send", EINVAL, "the window is not bound");
  ibv_send_wr request{};
  request.opcode = IBV_WR_LOCAL_INV;
  request.send_flags = IBV_SEND_SIGNALED;
  request.invalidate_rkey = rkey_;
  queue_pair_.PostRequest(request, id, Operation::kInvalidate, region_);
  is_bound_ = false;
}

}  // namespace rdma_rpc::verbs

#endif
