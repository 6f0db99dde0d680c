// The connection manager.
#include <netinet/in.h>
#include <unistd.h>

#include <cstring>

#include "card.h"

using namespace card;

namespace {

// On iWARP a bound id holds the TCP port of the same number. Guarded by the state's mutex.
auto& tcp_sockets = *new std::unordered_map<const rdma_cm_id*, int>;

// Fills in the port, if it was 0. Returns the socket, or -1.
int TakeTcpPort(sockaddr* address, socklen_t length) {
  const int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd == -1 || (bind(fd, address, length) == 0 && getsockname(fd, address, &length) == 0)) return fd;
  const int number = errno;
  close(fd);
  return Fail(number);
}

int Establish(rdma_cm_id* id, rdma_conn_param parameters, int (*step)(rdma_cm_id*, rdma_conn_param*)) {
  const uint64_t reads = std::max(parameters.initiator_depth, parameters.responder_resources);
  if (Breaks(reads > profile().reads, "read-depth", "a connection asks for more READs than the device has")) {
    return Fail(EINVAL);
  }
  // iWARP cannot ask a sender to try again.
  if (profile().is_iwarp()) parameters.rnr_retry_count = 0;
  return step(id, &parameters);
}

}  // namespace

EXPORT rdma_event_channel* rdma_create_event_channel() {
  const Call call("rdma_create_event_channel");
  return call.fails() ? nullptr : Counted(REAL(rdma_create_event_channel)());
}

EXPORT void rdma_destroy_event_channel(rdma_event_channel* channel) {
  REAL(rdma_destroy_event_channel)(channel);
  CountObjects(-1);
}

EXPORT int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  const Call call("rdma_get_cm_event");
  if (call.fails() || REAL(rdma_get_cm_event)(channel, event) != 0) return -1;
  if ((*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST) CountObjects(1);
  return 0;
}

EXPORT int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* tag, rdma_port_space space) {
  const Call call("rdma_create_id");
  if (call.fails() || REAL(rdma_create_id)(channel, id, tag, space) != 0) return -1;
  CountObjects(1);
  return 0;
}

EXPORT int rdma_destroy_id(rdma_cm_id* id) {
  {
    const std::lock_guard lock(state().mutex);
    if (const auto bound = tcp_sockets.extract(id)) close(bound.mapped());
  }
  CountObjects(-1);
  return REAL(rdma_destroy_id)(id);
}

EXPORT int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  const Call call("rdma_bind_addr");
  if (call.fails()) return -1;
  if (profile().transport == IBV_TRANSPORT_UNSPECIFIED) return Fail(ENODEV);
  if (!profile().is_iwarp()) return REAL(rdma_bind_addr)(id, address);

  sockaddr_storage storage;
  auto* chosen = reinterpret_cast<sockaddr*>(&storage);
  const socklen_t length = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  memcpy(chosen, address, length);
  const int fd = TakeTcpPort(chosen, length);
  if (fd == -1) return -1;
  if (REAL(rdma_bind_addr)(id, chosen) != 0) {
    const int number = errno;
    close(fd);
    return Fail(number);
  }
  const std::lock_guard lock(state().mutex);
  tcp_sockets[id] = fd;
  return 0;
}

EXPORT int rdma_resolve_addr(rdma_cm_id* id, sockaddr* from, sockaddr* to, int timeout_ms) {
  const Call call("rdma_resolve_addr");
  if (call.fails()) return -1;
  if (profile().transport == IBV_TRANSPORT_UNSPECIFIED) return Fail(ENODEV);
  return REAL(rdma_resolve_addr)(id, from, to, timeout_ms);
}

EXPORT int rdma_connect(rdma_cm_id* id, rdma_conn_param* parameters) {
  const Call call("rdma_connect");
  return call.fails() ? -1 : Establish(id, *parameters, REAL(rdma_connect));
}

EXPORT int rdma_accept(rdma_cm_id* id, rdma_conn_param* parameters) {
  const Call call("rdma_accept");
  if (call.fails()) return -1;
  if (profile().is_iwarp()) {
    const std::lock_guard lock(state().mutex);
    state().queue_pairs.at({id->verbs, id->qp->qp_num}).awaits_first_message = true;
  }
  return Establish(id, *parameters, REAL(rdma_accept));
}

// These have no rule, but can fail.
#define FALLIBLE(name, parameters, arguments)        \
  EXPORT int name parameters {                       \
    const Call call(#name);                          \
    return call.fails() ? -1 : REAL(name) arguments; \
  }

FALLIBLE(rdma_set_option, (rdma_cm_id * id, int level, int name, void* value, size_t size),
         (id, level, name, value, size))
FALLIBLE(rdma_listen, (rdma_cm_id * id, int backlog), (id, backlog))
FALLIBLE(rdma_resolve_route, (rdma_cm_id * id, int timeout_ms), (id, timeout_ms))
FALLIBLE(rdma_reject, (rdma_cm_id * id, const void* data, uint8_t length), (id, data, length))
FALLIBLE(rdma_disconnect, (rdma_cm_id * id), (id))
