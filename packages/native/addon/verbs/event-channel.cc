#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include <cstring>

#include "cm-id.h"
#include "event-channel.h"

namespace rdma_rpc::verbs {

EventChannel::EventChannel() {
  channel_.reset(Check("rdma_create_event_channel", library().create_event_channel()), library().destroy_event_channel);
  MakeNonBlocking(channel_->fd);
}

void EventChannel::Release() {
  Unwatch();
  channel_.reset();
}

std::optional<CmEvent> EventChannel::TakeEvent() {
  rdma_cm_event* event;
  if (library().get_cm_event(channel_.get(), &event) != 0) {
    if (errno == EAGAIN || errno == EINTR) return std::nullopt;
    throw VerbError("rdma_get_cm_event", errno);
  }
  const rdma_conn_param& parameters = event->param.conn;
  const auto* data = static_cast<const uint8_t*>(parameters.private_data);
  const bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
  rdma_cm_id* id = event->id;
  CmEvent copy{library().event_str(event->event) + strlen("RDMA_CM_EVENT_"),
               event->status,
               CmId::SerialOf(is_request ? event->listen_id : id),
               nullptr,
               {data, data + (data == nullptr ? 0 : parameters.private_data_len)},
               parameters.initiator_depth,
               parameters.responder_resources};
  // Ack before acting: destroying an id blocks while any of its events is unacked.
  library().ack_cm_event(event);
  if (is_request) copy.request = std::make_shared<CmId>(*this, id);
  return copy;
}

}  // namespace rdma_rpc::verbs

#endif
