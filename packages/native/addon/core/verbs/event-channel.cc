#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include <cstring>

#include "cm-id.h"
#include "event-channel.h"

namespace rdma_rpc::verbs {
namespace {

// A sender that finds a shared receive queue empty waits for the receiver's RNR timer, which the connection manager
// leaves at 655 ms. A device that refuses the change still works, so the result is ignored.
void ShortenRnrTimer(ibv_qp* qp) {
  if (qp == nullptr || qp->srq == nullptr || qp->context->device->transport_type != IBV_TRANSPORT_IB) return;
  ibv_qp_attr attributes{};
  attributes.min_rnr_timer = 12;  // 0.64 ms
  library().modify_qp(qp, &attributes, IBV_QP_MIN_RNR_TIMER);
}

}  // namespace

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
    throw OsError("rdma_get_cm_event", errno);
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
  if (copy.type == "ESTABLISHED") ShortenRnrTimer(id->qp);
  if (is_request) copy.request = std::make_shared<CmId>(*this, id);
  return copy;
}

}  // namespace rdma_rpc::verbs

#endif
