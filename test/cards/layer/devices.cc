// What the card says about itself.
#include "card.h"

using namespace card;

EXPORT ibv_device** ibv_get_device_list(int* count) {
  const Call call("ibv_get_device_list");
  if (call.fails()) return nullptr;
  ibv_device** list = REAL(ibv_get_device_list)(count);
  for (ibv_device** device = list; list != nullptr && *device != nullptr; device++) {
    (*device)->transport_type = profile().transport;
  }
  return list;
}

EXPORT ibv_fork_status ibv_is_fork_initialized() {
  return profile().copies_on_fork ? IBV_FORK_UNNEEDED : IBV_FORK_DISABLED;
}

EXPORT int ibv_fork_init() {
  const int result = REAL(ibv_fork_init)();
  state().guards_against_fork = result == 0;
  return result;
}

EXPORT ibv_context** rdma_get_devices(int* count) {
  const Call call("rdma_get_devices");
  return call.fails() ? nullptr : REAL(rdma_get_devices)(count);
}

EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* context = REAL(ibv_open_device)(device);
  if (context == nullptr) return nullptr;
  const std::lock_guard lock(state().mutex);
  if (state().provider.post_send == nullptr) state().provider = context->ops;
  context->ops.post_send = PostSend;
  context->ops.post_recv = PostReceive;
  context->ops.post_srq_recv = PostSharedReceive;
  context->ops.poll_cq = Poll;
  context->ops.req_notify_cq = Arm;
  context->ops.alloc_mw = AllocateWindow;
  context->ops.dealloc_mw = DeallocateWindow;
  return context;
}

EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  const Call call("ibv_query_device");
  if (call.fails()) return ENOMEM;
  if (const int result = REAL(ibv_query_device)(context, attributes)) return result;
  const Profile& card = profile(context);
  Lower(attributes->max_qp_wr, card.queue_depth);
  Lower(attributes->max_cqe, card.completions);
  Lower(attributes->max_mr_size, card.region_bytes);
  Lower(attributes->max_qp_rd_atom, card.reads);
  Lower(attributes->max_qp_init_rd_atom, card.reads);
  // No longer Soft-RoCE's, so that a program takes the paths that it takes on a card.
  attributes->vendor_id = card.vendor_id;
  attributes->max_sge_rd = 1;
  if (!card.has_shared_receives) attributes->max_srq = 0;
  if (!card.has_atomics) attributes->atomic_cap = IBV_ATOMIC_NONE;
  if (!card.advertises_windows) {
    attributes->max_mw = 0;
    attributes->device_cap_flags &=
        ~(IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
  }
  return 0;
}

EXPORT int ibv_query_port(ibv_context* context, uint8_t port, _compat_ibv_port_attr* attributes) {
  const Call call("ibv_query_port");
  if (call.fails()) return ENOMEM;
  if (const int result = REAL(ibv_query_port)(context, port, attributes)) return result;
  const uint64_t message_bytes = profile().reports_message_bytes ? profile(context).message_bytes : 0;
  Lower(reinterpret_cast<ibv_port_attr*>(attributes)->max_msg_sz, message_bytes);
  if (!profile().is_port_up) reinterpret_cast<ibv_port_attr*>(attributes)->state = IBV_PORT_DOWN;
  return 0;
}

EXPORT int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const Call call("ibv_get_async_event");
  return call.fails() ? -1 : REAL(ibv_get_async_event)(context, event);
}
