#pragma once

#include "device.h"
#include "event-channel.h"

namespace rdma_rpc::verbs {

// An identifier of the connection manager, in the TCP port space. Its steps only begin; their outcomes are events.
class CmId final : public VerbsObject {
 public:
  static constexpr const char* kName = "CM id";

  // Adopts `requested`, the id of a connect request, or without one creates an id.
  explicit CmId(EventChannel& channel, rdma_cm_id* requested = nullptr) {
    AddParent(channel);
    rdma_cm_id* id = requested;
    if (id == nullptr) Check("rdma_create_id", library().create_id(channel.raw().get(), &id, nullptr, RDMA_PS_TCP));
    // A request inherits its listener's context.
    id->context = SerialAsContext(serial());
    id_.reset(id, [held = channel.raw()](rdma_cm_id* created) { library().destroy_id(created); });
  }

  static uint32_t SerialOf(const rdma_cm_id* id) { return reinterpret_cast<uintptr_t>(id->context); }

  const std::shared_ptr<rdma_cm_id>& raw() const { return id_; }

 private:
  void Release() override { id_.reset(); }

  std::shared_ptr<rdma_cm_id> id_;
};

}  // namespace rdma_rpc::verbs
