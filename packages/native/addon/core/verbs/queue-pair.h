#pragma once

#include <functional>

#include "cm-id.h"
#include "completion-queue.h"
#include "send-ring.h"
#include "shared-receive-queue.h"

namespace rdma_rpc::verbs {

// Reliable connected. A full queue throws ENOMEM, on every device.
class QueuePair final : public VerbsObject {
 public:
  static constexpr const char* kName = "queue pair";

  struct Plan {
    std::shared_ptr<CmId> id;
    std::shared_ptr<ProtectionDomain> domain;
    std::shared_ptr<CompletionQueue> send_completions, receive_completions;
    // May be null. With one, the receive depth is 0.
    std::shared_ptr<SharedReceiveQueue> shared_receives;
    uint32_t send_depth;
    uint32_t receive_depth;
    // A wish: the queue pair gets the most that the device allows up to this.
    uint32_t inline_bytes;
  };

  struct Allocation {
    std::shared_ptr<ibv_qp> qp;
    uint32_t serial;
    uint32_t inline_bytes;
  };

  // Checks the plan, and returns the step that blocks. That step is safe on any thread.
  static std::function<Allocation()> Prepare(const Plan& plan);
  // Throws if one of the plan's objects has closed since Prepare.
  QueuePair(const Plan& plan, Allocation allocation);
  ~QueuePair() override { Release(); }

  uint32_t number() const { return number_; }
  uint32_t inline_bytes() const { return inline_bytes_; }
  ProtectionDomain& domain() const { return domain_; }
  ProtectionDomain& receive_domain() const { return shared_receives_ ? shared_receives_->domain() : domain_; }

  // A SEND or WRITE of up to inline_bytes() is copied into the request.
  void Post(const SendRequest& request);
  // To the shared receive queue, if it has one.
  void PostReceives(const Request* requests, uint32_t count);
  // Every request of the send queue passes through here, and is counted.
  void PostRequest(ibv_send_wr& request, double id, Operation operation, MemoryRegion* region);

  // A wr_id holds the queue pair's serial, which queue the request is in, and its sequence number or slot there. That
  // of a shared receive is just its slot.
  static uint32_t SerialOf(const ibv_wc& polled) { return polled.wr_id >> 32; }
  static constexpr uint32_t kSharedReceive = 0;
  // Returns false for a completion of no outstanding request.
  bool Retire(const ibv_wc& polled, Completion& completion);

 private:
  static constexpr uint64_t kReceiveBit = uint64_t{1} << 31;

  void SaveCompletions();
  void Release() override;

  ProtectionDomain& domain_;
  CompletionQueue& send_completions_;
  CompletionQueue& receive_completions_;
  SharedReceiveQueue* const shared_receives_;
  std::shared_ptr<ibv_qp> qp_;
  const uint32_t number_;
  const uint32_t inline_bytes_;
  SendRing sends_;
  ReceiveSlots receives_;
};

}  // namespace rdma_rpc::verbs
