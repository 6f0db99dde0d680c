#pragma once

#include <optional>
#include <string>

#include "library.h"
#include "watchable.h"

namespace rdma_rpc::verbs {

class CmId;

// A copy of an event that has been acked.
struct CmEvent {
  std::string type;
  int status;
  // Of the id that it concerns; for a connect request, of the listener.
  uint32_t serial;
  // The new id of a connect request. Dropping it rejects the request.
  std::shared_ptr<CmId> request;
  std::vector<uint8_t> private_data;
  // As this end should pass them on to accept.
  uint8_t initiator_depth;
  uint8_t responder_resources;
};

class EventChannel final : public Watchable {
 public:
  static constexpr const char* kName = "event channel";

  EventChannel();
  ~EventChannel() override { Release(); }

  const std::shared_ptr<rdma_event_channel>& raw() const { return channel_; }
  std::optional<CmEvent> TakeEvent();
  std::vector<int> Descriptors() override { return {channel_->fd}; }

 private:
  void Release() override;

  std::shared_ptr<rdma_event_channel> channel_;
};

}  // namespace rdma_rpc::verbs
