#include "core/verbs/availability.h"
#if RDMA_RPC_HAS_VERBS

#include "arguments.h"
#include "core/verbs/cm-id.h"
#include "support/background-work.h"

namespace rdma_rpc::verbs {
namespace {

CmId& Id(Arguments arguments, const char* verb) { return Unwrap<CmId>(arguments[0], verb); }

Endpoint ReadEndpoint(Arguments arguments) { return {arguments[1].As<Napi::String>(), To<uint16_t>(arguments[2])}; }

Napi::Value DescribeAddress(Napi::Env env, const std::optional<Endpoint>& endpoint) {
  if (!endpoint) return env.Undefined();
  return Fields(env)("host", endpoint->host)("port", endpoint->port);
}

std::string_view PrivateData(Napi::Value value) {
  if (!value.IsTypedArray()) throw Napi::TypeError::New(value.Env(), "Expected a Uint8Array.");
  const auto bytes = value.As<Napi::Uint8Array>();
  return {reinterpret_cast<const char*>(bytes.Data()), bytes.ByteLength()};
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
  return fields("request", event->request ? Wrap(env, event->request) : env.Undefined());
}

Napi::Value CreateId(Arguments arguments) {
  return Wrap(arguments.Env(), std::make_shared<CmId>(Unwrap<EventChannel>(arguments[0], "rdma_create_id")));
}

Napi::Value QueryId(Arguments arguments) {
  const Napi::Env env = arguments.Env();
  const CmId& cm_id = Id(arguments, "rdma_get_local_addr");
  const rdma_cm_id* id = cm_id.raw().get();
  Fields fields(env);
  fields("source", DescribeAddress(env, cm_id.source()));
  fields("destination", DescribeAddress(env, cm_id.destination()));
  if (id->verbs == nullptr) return fields;
  Fields device(env);
  device("name", std::string(id->verbs->device->name))("portNumber", id->port_num);
  device("key", static_cast<double>(reinterpret_cast<uintptr_t>(id->verbs)));
  return fields("device", Napi::Value(device));
}

void SetTrafficClass(Arguments arguments) {
  Id(arguments, "rdma_set_option").SetTrafficClass(To<uint8_t>(arguments[1]));
}

void SetAckTimeout(Arguments arguments) { Id(arguments, "rdma_set_option").SetAckTimeout(To<uint8_t>(arguments[1])); }

void Bind(Arguments arguments) { Id(arguments, "rdma_bind_addr").Bind(ReadEndpoint(arguments)); }

void Listen(Arguments arguments) { Id(arguments, "rdma_listen").Listen(To<int>(arguments[1])); }

void ResolveAddress(Arguments arguments) {
  std::optional<std::string> source;
  if (!arguments[3].IsUndefined()) source = arguments[3].As<Napi::String>().Utf8Value();
  Id(arguments, "rdma_resolve_addr").ResolveAddress(ReadEndpoint(arguments), source, To<int>(arguments[4]));
}

std::function<void()> RouteResolution(Arguments arguments) {
  return Id(arguments, "rdma_resolve_route").PrepareResolveRoute(To<int>(arguments[1]));
}

void ResolveRoute(Arguments arguments) { RouteResolution(arguments)(); }

Napi::Value ResolveRouteInBackground(Arguments arguments) {
  return BackgroundWork::Start(arguments.Env(), RouteResolution(arguments));
}

ConnectionParameters ReadParameters(Arguments arguments) {
  return {PrivateData(arguments[1]), To<uint8_t>(arguments[2]), To<uint8_t>(arguments[3]), To<uint8_t>(arguments[4]),
          To<uint8_t>(arguments[5])};
}

void Connect(Arguments arguments) { Id(arguments, "rdma_connect").Connect(ReadParameters(arguments)); }

void Accept(Arguments arguments) { Id(arguments, "rdma_accept").Accept(ReadParameters(arguments)); }

void Reject(Arguments arguments) { Id(arguments, "rdma_reject").Reject(PrivateData(arguments[1])); }

void Disconnect(Arguments arguments) { Id(arguments, "rdma_disconnect").Disconnect(); }

const Module kModule([](Napi::Env, Napi::Object all) {
  const Napi::Object exports = VerbsExports(all);
  Export<CreateEventChannel>(exports, "createEventChannel");
  Export<TakeCmEvent>(exports, "takeCmEvent");
  Export<CreateId>(exports, "createId");
  Export<QueryId>(exports, "queryId");
  Export<SetTrafficClass>(exports, "setTrafficClass");
  Export<SetAckTimeout>(exports, "setAckTimeout");
  Export<Bind>(exports, "bind");
  Export<Listen>(exports, "listen");
  Export<ResolveAddress>(exports, "resolveAddress");
  Export<ResolveRoute>(exports, "resolveRoute");
  Export<ResolveRouteInBackground>(exports, "resolveRouteInBackground");
  Export<Connect>(exports, "connect");
  Export<Accept>(exports, "accept");
  Export<Reject>(exports, "reject");
  Export<Disconnect>(exports, "disconnect");
});

}  // namespace
}  // namespace rdma_rpc::verbs

#endif
