#include "core/verbs/availability.h"
#if RDMA_RPC_HAS_VERBS

#include <arpa/inet.h>

#include "arguments.h"
#include "core/verbs/cm-id.h"
#include "core/verbs/context.h"
#include "support/background-work.h"
#include "support/callback.h"
#include "support/fd-watcher.h"

namespace rdma_rpc::verbs {
namespace {

BINDING(Napi::Value, close) {
  const Napi::Env env = arguments.Env();
  std::vector<uint32_t> closed;
  UnwrapAny(arguments[0]).Close(closed);
  return ToArray(env, closed, [&](uint32_t serial) { return Napi::Number::New(env, serial); });
}

BINDING(void, addParent) {
  VerbsObject& child = UnwrapAny(arguments[0]);
  VerbsObject& parent = UnwrapAny(arguments[1]);
  if (!child.is_open() || !parent.is_open()) throw OsError("ibv_reg_mr", EBADF, "the child or its parent is closed");
  child.AddParent(parent);
}

BINDING(uint32_t, serialOf) { return UnwrapAny(arguments[0]).serial(); }

BINDING(bool, isOpen) { return UnwrapAny(arguments[0]).is_open(); }

// Calls JavaScript when an object may have events. It holds the listener strongly.
class EventWatch {
 public:
  EventWatch(Watchable& object, Napi::Value listener, bool keep_process_alive) : listener_(listener) {
    for (const int fd : object.Descriptors()) {
      watchers_.push_back(std::make_unique<FdWatcher>(listener.Env(), fd, [this, &object](int) {
        object.OnReadable();
        listener_.Call();
      }));
      watchers_.back()->KeepProcessAlive(keep_process_alive);
    }
  }

 private:
  Callback listener_;
  std::vector<std::unique_ptr<FdWatcher>> watchers_;
};

BINDING(void, watch) {
  Watchable& object = Unwrap<Watchable>(arguments[0], "uv_poll_start");
  // A loop can watch a descriptor only once.
  object.Unwatch();
  object.SetWatch(std::make_shared<EventWatch>(object, arguments[1], ToBool(arguments[2])));
}

BINDING(void, unwatch) {
  if (UnwrapAny(arguments[0]).is_open()) Unwrap<Watchable>(arguments[0], "uv_poll_stop").Unwatch();
}

const char* TransportName(ibv_transport_type transport) {
  return transport == IBV_TRANSPORT_IB ? "infiniband" : transport == IBV_TRANSPORT_IWARP ? "iwarp" : "other";
}

BINDING(Napi::Value, listDevices) {
  const Napi::Env env = arguments.Env();
  return ToArray(env, ListDevices(), [&](const DeviceSummary& device) {
    Fields fields(env);
    fields("name", device.name)("guid", Napi::BigInt::New(env, device.guid));
    return fields("transport", TransportName(device.transport))("sysfsPath", device.sysfs_path);
  });
}

BINDING(void, forgetRemovedDevices) { RefreshDevices(); }

BINDING(Napi::Value, loadDevices) { return BackgroundWork::Start(arguments.Env(), RefreshDevices); }

BINDING(Napi::Value, openDevice) {
  std::shared_ptr<Device> device;
  if (arguments[0].IsString()) {
    device = Device::Open(arguments[0].As<Napi::String>().Utf8Value());
  } else {
    device = Device::Open(Unwrap<CmId>(arguments[0], "rdma_get_devices").raw()->verbs);
  }
  return Wrap(arguments.Env(), std::make_shared<Context>(std::move(device)));
}

BINDING(Napi::Value, queryDevice) {
  const Context& context = Unwrap<Context>(arguments[0], "ibv_query_device");
  ibv_device_attr attributes{};
  Check("ibv_query_device", library().query_device(context.raw(), &attributes));
  Fields fields(arguments.Env());
  fields("name", std::string(context.raw()->device->name));
  fields("key", static_cast<double>(reinterpret_cast<uintptr_t>(context.raw())));
  fields("transport", TransportName(context.raw()->device->transport_type));
  fields("firmware", std::string(attributes.fw_ver));
  fields("vendorId", attributes.vendor_id);
  fields("portCount", attributes.phys_port_cnt);
  fields("maxQueueDepth", attributes.max_qp_wr);
  fields("maxCompletions", attributes.max_cqe);
  fields("maxSharedReceives", attributes.max_srq > 0 ? attributes.max_srq_wr : 0);
  fields("maxRegionBytes", static_cast<double>(std::min(attributes.max_mr_size, (uint64_t{1} << 53) - 1)));
  fields("maxReads", attributes.max_qp_init_rd_atom);
  fields("maxServedReads", attributes.max_qp_rd_atom);
  fields("atomics", attributes.atomic_cap != IBV_ATOMIC_NONE);
  return fields("windows", HasWindows(context.raw(), attributes));
}

BINDING(Napi::Value, queryPort) {
  const Napi::Env env = arguments.Env();
  ibv_context* context = Unwrap<Context>(arguments[0], "ibv_query_port").raw();
  const auto number = To<uint8_t>(arguments[1]);
  ibv_port_attr port{};
  Check("ibv_query_port", library().query_port(context, number, &port));
  const bool is_iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
  Fields fields(env);
  fields("number", number);
  fields("state", port.state >= IBV_PORT_ACTIVE  ? "active"
                  : port.state == IBV_PORT_ARMED ? "armed"
                  : port.state == IBV_PORT_INIT  ? "init"
                                                 : "down");
  fields("protocol", is_iwarp ? "iwarp" : port.link_layer == IBV_LINK_LAYER_ETHERNET ? "roce" : "infiniband");
  fields("mtu", 128 << port.active_mtu);
  return fields("maxMessageBytes", port.max_msg_sz)("gidTableLength", port.gid_tbl_len);
}

BINDING(Napi::Value, queryGid) {
  ibv_context* context = Unwrap<Context>(arguments[0], "ibv_query_gid").raw();
  ibv_gid gid{};
  Check("ibv_query_gid", library().query_gid(context, To<uint8_t>(arguments[1]), To<int>(arguments[2]), &gid));
  if (gid.global.interface_id == 0 && gid.global.subnet_prefix == 0) return arguments.Env().Undefined();
  char text[INET6_ADDRSTRLEN];
  return Napi::String::New(arguments.Env(), inet_ntop(AF_INET6, gid.raw, text, sizeof text));
}

BINDING(Napi::Value, takeAsyncEvents) {
  const Napi::Env env = arguments.Env();
  return ToArray(env, Unwrap<Context>(arguments[0], "ibv_get_async_event").TakeEvents(), [&](const AsyncEvent& event) {
    return Fields(env)("type", std::string(event.type))("subject", event.subject);
  });
}

}  // namespace
}  // namespace rdma_rpc::verbs

#endif
