// An id of the RDMA connection manager, with an event channel of its own. Credits and closing are Python's.

#include <netdb.h>

#include <optional>

#include "queues.h"

namespace rdma_rpc::python {
namespace {

constexpr int kMaxReads = 16;

using OwnedId = Owned<rdma_cm_id, rdma_destroy_id>;

Owned<addrinfo, freeaddrinfo> ParseAddress(const char* ip, int port) {
  addrinfo hints{}, *found;
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  if (getaddrinfo(ip, std::to_string(port).c_str(), &hints, &found) != 0) Throw(PyExc_ValueError, "No IP address.");
  return Owned<addrinfo, freeaddrinfo>(found);
}

PyObject* FormatAddress(const sockaddr* address) {
  char ip[NI_MAXHOST], port[NI_MAXSERV];
  const int flags = NI_NUMERICHOST | NI_NUMERICSERV;
  if (getnameinfo(address, sizeof(sockaddr_storage), ip, sizeof ip, port, sizeof port, flags) != 0) {
    ThrowErrno("getnameinfo", EAFNOSUPPORT);
  }
  return Py_BuildValue("si", ip, std::atoi(port));
}

class CmId {
 public:
  explicit CmId(PyObject*) : channel_(OpenChannel()) {
    rdma_cm_id* id;
    Check(rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
    id_.reset(id);
  }

  // Takes over the id of a connection request, whose event must have been acknowledged.
  CmId(OwnedId& id, const rdma_conn_param& request)
      : channel_(OpenChannel()),
        max_served_reads_(std::min<int>(kMaxReads, request.responder_resources)),
        max_own_reads_(std::min<int>(kMaxReads, request.initiator_depth)) {
    Check(rdma_migrate_id(id.get(), channel_.get()), "rdma_migrate_id");
    id_ = std::move(id);
  }

  PyObject* EventFd(PyObject*) { return PyLong_FromLong(channel_->fd); }
  PyObject* LocalAddress(PyObject*) { return FormatAddress(rdma_get_local_addr(id_.get())); }
  PyObject* PeerAddress(PyObject*) { return FormatAddress(rdma_get_peer_addr(id_.get())); }
  PyObject* IsIwarp(PyObject*) { return PyBool_FromLong(device()->device->transport_type == IBV_TRANSPORT_IWARP); }

  PyObject* Listen(PyObject* arguments) {
    const char* ip;
    int port, backlog;
    Parse(arguments, "sii", &ip, &port, &backlog);
    Check(rdma_bind_addr(id_.get(), ParseAddress(ip, port)->ai_addr), "rdma_bind_addr");
    Check(rdma_listen(id_.get(), backlog), "rdma_listen");
    Py_RETURN_NONE;
  }

  PyObject* ResolveAddress(PyObject* arguments) {
    const char* ip;
    int port, timeout_ms;
    Parse(arguments, "sii", &ip, &port, &timeout_ms);
    Check(rdma_resolve_addr(id_.get(), nullptr, ParseAddress(ip, port)->ai_addr, timeout_ms), "rdma_resolve_addr");
    Py_RETURN_NONE;
  }

  PyObject* ResolveRoute(PyObject* arguments) {
    int timeout_ms;
    Parse(arguments, "i", &timeout_ms);
    Check(rdma_resolve_route(id_.get(), timeout_ms), "rdma_resolve_route");
    Py_RETURN_NONE;
  }

  PyObject* NextEvent(PyObject*) {
    rdma_cm_event* event;
    if (rdma_get_cm_event(channel_.get(), &event) != 0) {
      if (errno != EAGAIN) ThrowErrno("rdma_get_cm_event");
      Py_RETURN_NONE;
    }
    const rdma_cm_event copy = *event;
    const rdma_conn_param& parameters = copy.param.conn;
    char data[UINT8_MAX];
    const Py_ssize_t length = parameters.private_data == nullptr ? 0 : parameters.private_data_len;
    if (length > 0) std::memcpy(data, parameters.private_data, length);
    // Before acting: migrating or destroying an id blocks while any of its events is unacknowledged.
    rdma_ack_cm_event(event);
    OwnedId requested(copy.event == RDMA_CM_EVENT_CONNECT_REQUEST ? copy.id : nullptr);
    PyObject* request = requested ? Binding<CmId>::Create(requested, parameters) : Py_NewRef(Py_None);
    return Py_BuildValue("siy#N", rdma_event_str(copy.event), copy.status, data, length, request);
  }

  PyObject* Connect(PyObject* arguments) { return Establish(arguments, rdma_connect, "rdma_connect"); }
  PyObject* Accept(PyObject* arguments) { return Establish(arguments, rdma_accept, "rdma_accept"); }

  PyObject* Reject(PyObject* arguments) {
    Buffer data;
    Parse(arguments, "y*", &data);
    Check(rdma_reject(id_.get(), data.data(), data.size()), "rdma_reject");
    Py_RETURN_NONE;
  }

  // It fails only where there is nothing to disconnect.
  PyObject* Disconnect(PyObject*) {
    if (queues_) rdma_disconnect(id_.get());
    Py_RETURN_NONE;
  }

  PyObject* CreateQueues(PyObject* arguments) {
    unsigned slots, slot_bytes;
    Parse(arguments, "II", &slots, &slot_bytes);
    if (id_->verbs == nullptr || queues_ || slots < 2) Throw(PyExc_ValueError, "It cannot have these queues.");
    return PyLong_FromLong(queues_.emplace(id_.get(), slots, slot_bytes).fd());
  }

  PyObject* Send(PyObject* arguments) {
    Buffer batch;
    int must_signal;
    Parse(arguments, "y*p", &batch, &must_signal);
    queues().Send(batch, must_signal);
    Py_RETURN_NONE;
  }

  PyObject* Take(PyObject* arguments) {
    Buffer inbox;
    Parse(arguments, "w*", &inbox);
    return PyLong_FromLong(queues().Take(inbox));
  }

  PyObject* FreeSends(PyObject*) { return PyLong_FromLong(queues().free_sends()); }

  PyObject* Grant(PyObject* arguments) {
    PyObject* memory;
    Parse(arguments, "O", &memory);
    const ibv_mr& region = queues().Grant(memory);
    return Py_BuildValue("IK", region.rkey, static_cast<unsigned long long>(reinterpret_cast<uintptr_t>(region.addr)));
  }

  PyObject* EndGrant(PyObject* arguments) {
    unsigned rkey;
    Parse(arguments, "I", &rkey);
    queues().EndGrant(rkey);
    Py_RETURN_NONE;
  }

  PyObject* Read(PyObject* arguments) {
    unsigned rkey;
    unsigned long long address;
    PyObject* memory;
    Parse(arguments, "IKO", &rkey, &address, &memory);
    queues().Read(rkey, address, memory);
    Py_RETURN_NONE;
  }

  PyObject* IsReading(PyObject*) { return PyBool_FromLong(queues().is_reading()); }

  PyObject* Arm(PyObject*) {
    queues().Arm();
    Py_RETURN_NONE;
  }

  PyObject* Acknowledge(PyObject*) {
    queues().Acknowledge();
    Py_RETURN_NONE;
  }

 private:
  using OwnedChannel = Owned<rdma_event_channel, rdma_destroy_event_channel>;

  static OwnedChannel OpenChannel() {
    OwnedChannel channel(Created(rdma_create_event_channel(), "rdma_create_event_channel"));
    SetNonBlocking(channel->fd);
    return channel;
  }

  ibv_context* device() const {
    if (id_->verbs == nullptr) Throw(PyExc_ValueError, "It is on no device yet.");
    return id_->verbs;
  }

  Queues& queues() {
    if (!queues_) Throw(PyExc_ValueError, "It has no queues yet.");
    return *queues_;
  }

  PyObject* Establish(PyObject* arguments, int (*establish)(rdma_cm_id*, rdma_conn_param*), const char* call) {
    Buffer data;
    Parse(arguments, "y*", &data);
    ibv_device_attr limits;
    Check(ibv_query_device(device(), &limits), "ibv_query_device");
    rdma_conn_param parameters{};
    parameters.private_data = data.data();
    parameters.private_data_len = data.size();
    parameters.responder_resources = std::min(max_served_reads_, limits.max_qp_rd_atom);
    parameters.initiator_depth = std::min(max_own_reads_, limits.max_qp_init_rd_atom);
    // Credits keep a SEND from finding no receive, so there are no RNR retries.
    parameters.retry_count = 7;
    Check(establish(id_.get(), &parameters), call);
    Py_RETURN_NONE;
  }

  const OwnedChannel channel_;
  OwnedId id_;
  std::optional<Queues> queues_;
  const int max_served_reads_ = kMaxReads;
  const int max_own_reads_ = kMaxReads;
};

}  // namespace

PyMODINIT_FUNC PyInit__rdma() {
  // Before Linux 5.12 a fork would part pinned pages from the card. On later kernels this does nothing.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
  using Type = Binding<CmId>;
  static PyMethodDef methods[] = {
      Type::Method<&CmId::EventFd>("event_fd"),
      Type::Method<&CmId::LocalAddress>("local_address"),
      Type::Method<&CmId::PeerAddress>("peer_address"),
      Type::Method<&CmId::IsIwarp>("is_iwarp"),
      Type::Method<&CmId::Listen>("listen"),
      Type::Method<&CmId::ResolveAddress>("resolve_address"),
      Type::Method<&CmId::ResolveRoute>("resolve_route"),
      Type::Method<&CmId::NextEvent>("next_event"),
      Type::Method<&CmId::Connect>("connect"),
      Type::Method<&CmId::Accept>("accept"),
      Type::Method<&CmId::Reject>("reject"),
      Type::Method<&CmId::Disconnect>("disconnect"),
      Type::Method<&CmId::CreateQueues>("create_queues"),
      Type::Method<&CmId::Send>("send"),
      Type::Method<&CmId::Take>("take"),
      Type::Method<&CmId::FreeSends>("free_sends"),
      Type::Method<&CmId::Grant>("grant"),
      Type::Method<&CmId::EndGrant>("end_grant"),
      Type::Method<&CmId::Read>("read"),
      Type::Method<&CmId::IsReading>("is_reading"),
      Type::Method<&CmId::Arm>("arm"),
      Type::Method<&CmId::Acknowledge>("acknowledge"),
      Type::Close(),
      {},
  };
  return Type::CreateModule("_rdma", "rdma_rpc.links._rdma.CmId", methods);
}

}  // namespace rdma_rpc::python
