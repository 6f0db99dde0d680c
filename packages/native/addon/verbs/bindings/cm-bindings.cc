#include "verbs/availability.h"
#if RDMA_RPC_HAS_VERBS

#include <uv.h>

#include "background-work.h"
#include "verbs/cm-id.h"

namespace rdma_rpc::verbs {
namespace {

rdma_cm_id* RawId(Arguments arguments, const char* verb) { return Unwrap<CmId>(arguments[0], verb).raw().get(); }

class SocketAddress {
 public:
  SocketAddress(const char* verb, Napi::Value host, uint16_t port) {
    const std::string ip = host.As<Napi::String>();
    if (ip.find('\0') != std::string::npos ||
        (uv_ip4_addr(ip.c_str(), port, reinterpret_cast<sockaddr_in*>(&storage_)) != 0 &&
         uv_ip6_addr(ip.c_str(), port, reinterpret_cast<sockaddr_in6*>(&storage_)) != 0)) {
      throw VerbError(verb, EINVAL, "the host is not an IP address");
    }
  }

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }

 private:
  sockaddr_storage storage_{};
};

Napi::Value DescribeAddress(Napi::Env env, const sockaddr* address) {
  char host[INET6_ADDRSTRLEN];
  if (uv_ip_name(address, host, sizeof host) != 0) return env.Undefined();
  // The port is in the same place in both families.
  return Fields(env)("host", std::string(host))("port", ntohs(reinterpret_cast<const sockaddr_in*>(address)->sin_port));
}

std::pair<const void*, uint8_t> PrivateData(Napi::Value value, const char* verb) {
  if (!value.IsTypedArray()) throw Napi::TypeError::New(value.Env(), "Expected a Uint8Array.");
  const auto bytes = value.As<Napi::Uint8Array>();
  if (bytes.ByteLength() > UINT8_MAX) throw VerbError(verb, EINVAL, "the private data is too long");
  return {bytes.ByteLength() == 0 ? nullptr : bytes.Data(), bytes.ByteLength()};
}

Napi::Value DescribeId(Napi::Env env, const std::shared_ptr<CmId>& id) {
  return Fields(env)("handle", Wrap(env, id))("serial", id->serial());
}

Napi::Value CreateEventChannel(Arguments arguments) { return Wrap(arguments.Env(), std::make_shared<EventChannel>()); }

Napi::Value TakeCmEvent(Arguments arguments) {
  const Napi::Env env = arguments.Env();
  const auto event = Unwrap<EventChannel>(arguments[0], "rdma_get_cm_event").TakeEvent();
  if (!event) return env.Undefined();
  auto data = Napi::Uint8Array::New(env, event->private_data.size());
  std::copy(event->private_data.begin(), event->private_data.end(), data.Data());
  Fields fields(env);
  fields("type", event->type)("status", event->status)("serial", event->serial)("privateData", data);
  fields("initiatorDepth", event->initiator_depth)("responderResources", event->responder_resources);
  return fields("request", event->request ? DescribeId(env, event->request) : env.Undefined());
}

Napi::Value CreateId(Arguments arguments) {
  return DescribeId(arguments.Env(), std::make_shared<CmId>(Unwrap<EventChannel>(arguments[0], "rdma_create_id")));
}

Napi::Value QueryId(Arguments arguments) {
  const Napi::Env env = arguments.Env();
  rdma_cm_id* id = RawId(arguments, "rdma_get_local_addr");
  Fields fields(env);
  fields("source", DescribeAddress(env, &id->route.addr.src_addr));
  fields("destination", DescribeAddress(env, &id->route.addr.dst_addr));
  if (id->verbs == nullptr) return fields;
  Fields device(env);
  device("name", std::string(id->verbs->device->name))("portNumber", id->port_num);
  device("key", static_cast<double>(reinterpret_cast<uintptr_t>(id->verbs)));
  return fields("device", Napi::Value(device));
}

template <int option>
void SetOption(Arguments arguments) {
  auto value = To<uint8_t>(arguments[1]);
  Check("rdma_set_option",
        library().set_option(RawId(arguments, "rdma_set_option"), RDMA_OPTION_ID, option, &value, sizeof value));
}

void Bind(Arguments arguments) {
  const char* verb = "rdma_bind_addr";
  SocketAddress address(verb, arguments[1], To<uint16_t>(arguments[2]));
  Check(verb, library().bind_addr(RawId(arguments, verb), address.get()));
}

void Listen(Arguments arguments) {
  Check("rdma_listen", library().listen(RawId(arguments, "rdma_listen"), To<int>(arguments[1])));
}

void ResolveAddress(Arguments arguments) {
  const char* verb = "rdma_resolve_addr";
  SocketAddress destination(verb, arguments[1], To<uint16_t>(arguments[2]));
  std::optional<SocketAddress> source;
  if (!arguments[3].IsUndefined()) source.emplace(verb, arguments[3], 0);
  Check(verb, library().resolve_addr(RawId(arguments, verb), source ? source->get() : nullptr, destination.get(),
                                     To<int>(arguments[4])));
}

// librdmacm follows the id's device without checking that it has one.
rdma_cm_id* BoundId(Arguments arguments, const char* verb) {
  rdma_cm_id* id = RawId(arguments, verb);
  if (id->verbs == nullptr) throw VerbError(verb, EINVAL, "the id is not bound to a device yet");
  return id;
}

void ResolveRoute(Arguments arguments) {
  Check("rdma_resolve_route", library().resolve_route(BoundId(arguments, "rdma_resolve_route"), To<int>(arguments[1])));
}

void Establish(Arguments arguments, const char* verb, int (*step)(rdma_cm_id*, rdma_conn_param*)) {
  rdma_cm_id* id = BoundId(arguments, verb);
  if (id->qp == nullptr) throw VerbError(verb, EINVAL, "the id has no queue pair");
  rdma_conn_param parameters{};
  std::tie(parameters.private_data, parameters.private_data_len) = PrivateData(arguments[1], verb);
  parameters.initiator_depth = To<uint8_t>(arguments[2]);
  parameters.responder_resources = To<uint8_t>(arguments[3]);
  parameters.retry_count = To<uint8_t>(arguments[4]);
  parameters.rnr_retry_count = To<uint8_t>(arguments[5]);
  Check(verb, step(id, &parameters));
}

void Connect(Arguments arguments) { Establish(arguments, "rdma_connect", library().connect); }

void Accept(Arguments arguments) { Establish(arguments, "rdma_accept", library().accept); }

void Reject(Arguments arguments) {
  const auto [data, length] = PrivateData(arguments[1], "rdma_reject");
  Check("rdma_reject", library().reject(BoundId(arguments, "rdma_reject"), data, length));
}

void Disconnect(Arguments arguments) {
  Check("rdma_disconnect", library().disconnect(BoundId(arguments, "rdma_disconnect")));
}

// Where ibacm runs, librdmacm asks it for the route and waits for its answer.
Napi::Value ResolveRouteInBackground(Arguments arguments) {
  const char* verb = "rdma_resolve_route";
  BoundId(arguments, verb);
  return BackgroundWork::Start(arguments.Env(),
                               [verb, id = Unwrap<CmId>(arguments[0], verb).raw(), timeout_ms = To<int>(arguments[1])] {
                                 Check(verb, library().resolve_route(id.get(), timeout_ms));
                               });
}

const Module kModule([](Napi::Env, Napi::Object all) {
  const Napi::Object exports = VerbsExports(all);
  ExportVerb<CreateEventChannel>(exports, "createEventChannel");
  ExportVerb<TakeCmEvent>(exports, "takeCmEvent");
  ExportVerb<CreateId>(exports, "createId");
  ExportVerb<QueryId>(exports, "queryId");
  ExportVerb<SetOption<RDMA_OPTION_ID_TOS>>(exports, "setTrafficClass");
  ExportVerb<SetOption<RDMA_OPTION_ID_ACK_TIMEOUT>>(exports, "setAckTimeout");
  ExportVerb<Bind>(exports, "bind");
  ExportVerb<Listen>(exports, "listen");
  ExportVerb<ResolveAddress>(exports, "resolveAddress");
  ExportVerb<ResolveRoute>(exports, "resolveRoute");
  ExportVerb<ResolveRouteInBackground>(exports, "resolveRouteInBackground");
  ExportVerb<Connect>(exports, "connect");
  ExportVerb<Accept>(exports, "accept");
  ExportVerb<Reject>(exports, "reject");
  ExportVerb<Disconnect>(exports, "disconnect");
});

}  // namespace
}  // namespace rdma_rpc::verbs

#endif
