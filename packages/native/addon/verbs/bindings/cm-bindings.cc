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

BINDING(Napi::Value, createEventChannel) { return Wrap(arguments.Env(), std::make_shared<EventChannel>()); }

BINDING(Napi::Value, takeCmEvent) {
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

BINDING(Napi::Value, createId) {
  return Wrap(arguments.Env(), std::make_shared<CmId>(Unwrap<EventChannel>(arguments[0], "rdma_create_id")));
}

BINDING(Napi::Value, queryId) {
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

BINDING(void, setTrafficClass) { Id(arguments, "rdma_set_option").SetTrafficClass(To<uint8_t>(arguments[1])); }

BINDING(void, setAckTimeout) { Id(arguments, "rdma_set_option").SetAckTimeout(To<uint8_t>(arguments[1])); }

BINDING(void, bind) { Id(arguments, "rdma_bind_addr").Bind(ReadEndpoint(arguments)); }

BINDING(void, listen) { Id(arguments, "rdma_listen").Listen(To<int>(arguments[1])); }

BINDING(void, resolveAddress) {
  std::optional<std::string> source;
  if (!arguments[3].IsUndefined()) source = arguments[3].As<Napi::String>().Utf8Value();
  Id(arguments, "rdma_resolve_addr").ResolveAddress(ReadEndpoint(arguments), source, To<int>(arguments[4]));
}

std::function<void()> RouteResolution(Arguments arguments) {
  return Id(arguments, "rdma_resolve_route").PrepareResolveRoute(To<int>(arguments[1]));
}

BINDING(void, resolveRoute) { RouteResolution(arguments)(); }

BINDING(Napi::Value, resolveRouteInBackground) {
  return BackgroundWork::Start(arguments.Env(), RouteResolution(arguments));
}

ConnectionParameters ReadParameters(Arguments arguments) {
  return {PrivateData(arguments[1]), To<uint8_t>(arguments[2]), To<uint8_t>(arguments[3]), To<uint8_t>(arguments[4]),
          To<uint8_t>(arguments[5])};
}

BINDING(void, connect) { Id(arguments, "rdma_connect").Connect(ReadParameters(arguments)); }

BINDING(void, accept) { Id(arguments, "rdma_accept").Accept(ReadParameters(arguments)); }

BINDING(void, reject) { Id(arguments, "rdma_reject").Reject(PrivateData(arguments[1])); }

BINDING(void, disconnect) { Id(arguments, "rdma_disconnect").Disconnect(); }

}  // namespace
}  // namespace rdma_rpc::verbs

#endif
