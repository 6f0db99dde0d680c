#pragma once

#include "cm-id.h"
#include "completion-queue.h"
#include "ledger.h"
#include "memory-region.h"

namespace rdma_rpc::verbs {

// A request with one scatter entry, which is all that every card takes.
struct Request {
  double id;
  Operation operation;
  size_t offset;
  uint32_t length;
  bool is_signalled = true;
  // Lets a short SEND or WRITE be copied into the request.
  bool may_inline = false;
  uint64_t remote_address = 0;
  uint32_t rkey = 0;
  uint64_t add_or_expected = 0;
  uint64_t swap = 0;
};

// Reliable connected. A full queue throws ENOMEM, on every device.
class QueuePair final : public VerbsObject {
 public:
  static constexpr const char* kName = "queue pair";

  struct Shape {
    uint32_t send_depth;
    uint32_t receive_depth;
    // A wish: the queue pair gets the most that the device allows up to this.
    uint32_t inline_bytes;
  };

  QueuePair(CmId& id, ProtectionDomain& domain, CompletionQueue& sends, CompletionQueue& receives, Shape shape);
  ~QueuePair() override { Release(); }

  uint32_t serial() const { return serial_; }
  uint32_t number() const { return qp_->qp_num; }
  uint32_t inline_bytes() const { return inline_bytes_; }
  ibv_pd* pd() const { return pd_.get(); }
  // Throws unless the range lies within a region of this queue pair's domain.
  uint64_t AddressIn(const MemoryRegion& region, const char* verb, size_t offset, size_t length) const;

  void Post(MemoryRegion& region, const Request& request);
  // Posts `count` receives, chained so that they ring one doorbell.
  void PostReceives(MemoryRegion& region, const Request* requests, uint32_t count);
  // Every request of the send queue passes through here, and is counted.
  void PostRequest(ibv_send_wr& request, double id, Operation operation, MemoryRegion* region);

  static constexpr uint32_t kMaxChain = 32;

  // A wr_id holds the queue pair's serial, which queue the request is in, and its sequence number there.
  static uint32_t SerialOf(const ibv_wc& polled) { return polled.wr_id >> 32; }
  // Returns false for a completion of no outstanding request.
  bool Retire(const ibv_wc& polled, Completion& completion);

 private:
  static constexpr uint64_t kReceiveBit = uint64_t{1} << 31;

  void Create(ibv_qp_init_attr attributes);
  void Release() override;

  const Library& library_ = library();
  const uint32_t serial_ = NextSerial();
  CompletionQueue& send_completions_;
  CompletionQueue& receive_completions_;
  std::shared_ptr<rdma_cm_id> id_;
  std::shared_ptr<ibv_pd> pd_;
  ibv_qp* qp_ = nullptr;
  uint32_t inline_bytes_ = 0;
  Ledger sends_;
  Ledger receives_;
};

}  // namespace rdma_rpc::verbs
