// The verbs objects. Apart from posting and polling, every call into a device releases the GIL.

#include "binding.h"
#include "core/verbs/availability.h"

#if RDMA_RPC_HAS_VERBS

#include <pthread.h>

#include "core/verbs/memory-window.h"

namespace rdma_rpc::python {

using namespace verbs;

// A forked child shares its parent's descriptors and librdmacm's open devices, so it may use and destroy none of them.
static bool is_forked_child = false;

static void CheckNotForked(const char* verb) {
  if (!is_forked_child) return;
  throw OsError(verb, EBADF, "this process was forked from one that uses RDMA. Start it with spawn or forkserver");
}

// What a capsule holds of a verbs object.
struct Handle {
  explicit Handle(std::shared_ptr<VerbsObject> object) : object(std::move(object)) {}
  ~Handle() {
    if (is_forked_child) new std::shared_ptr<VerbsObject>(std::move(object));
  }
  std::shared_ptr<VerbsObject> object;
};
using SharedHandle = std::shared_ptr<Handle>;

template <typename T>
struct Argument<T, std::enable_if_t<std::is_base_of_v<VerbsObject, T>>> {
  explicit Argument(PyObject* object) : value(Unwrap(object)) {}
  static T& Unwrap(PyObject* capsule) {
    CheckNotForked(T::kName);
    T* object = dynamic_cast<T*>(Argument<SharedHandle>::Unwrap(capsule)->object.get());
    if (object == nullptr) throw std::invalid_argument(std::string("expected a ") + T::kName);
    if (!object->is_open()) throw OsError(T::kName, EBADF, "it is closed");
    return *object;
  }
  T& value;
};

namespace {

template <typename T, typename... Arguments>
SharedHandle Create(Arguments&&... arguments) {
  const WithoutGil released;
  return std::make_shared<Handle>(std::make_shared<T>(std::forward<Arguments>(arguments)...));
}

// A step that blocks for long. `run` is safe on any thread, and `finish` follows on the event loop's.
struct Work {
  std::function<void()> run;
  std::function<PyObject*()> finish = [] { return Py_NewRef(Py_None); };
};
using SharedWork = std::shared_ptr<Work>;

SharedWork Plan(Work work) {
  return {new Work(std::move(work)), [](Work* done) {
            if (!is_forked_child) delete done;
          }};
}

void Run(const SharedWork& work) {
  const WithoutGil released;
  std::exchange(work->run, nullptr)();
}

PyObject* Finish(const SharedWork& work) { return std::exchange(work->finish, nullptr)(); }

void Close(const SharedHandle& handle) {
  if (is_forked_child) return;
  const WithoutGil released;
  std::vector<uint32_t> closed;
  handle->object->Close(closed);
}

uint32_t Serial(const SharedHandle& handle) { return handle->object->serial(); }

int Descriptor(Watchable& object) { return object.Descriptors().front(); }

// For a method that returns nothing.
template <auto method, typename T, typename... Parameters>
void Blocking(T& object, Parameters... parameters) {
  const WithoutGil released;
  (object.*method)(parameters...);
}

// The connection manager

SharedHandle CreateEventChannel() {
  CheckNotForked("rdma_create_event_channel");
  SharedHandle channel = Create<EventChannel>();
  static const int registered = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
  Check("pthread_atfork", registered);
  return channel;
}

PyObject* TakeEvent(EventChannel& channel) {
  std::optional<CmEvent> event;
  {
    const WithoutGil released;
    event = channel.TakeEvent();
  }
  if (!event) return Py_NewRef(Py_None);
  const std::string data(event->private_data.begin(), event->private_data.end());
  PyObject* request = event->request ? ToPython(std::make_shared<Handle>(event->request)) : Py_NewRef(Py_None);
  return Py_BuildValue("Isiy#Nii", event->serial, event->type.c_str(), event->status, data.data(),
                       static_cast<Py_ssize_t>(data.size()), request, event->initiator_depth,
                       event->responder_resources);
}

SharedHandle CreateId(EventChannel& channel) { return Create<CmId>(channel); }

PyObject* AddressOf(CmId& id, bool is_local) {
  const Endpoint endpoint = (is_local ? id.source() : id.destination()).value();
  return Py_BuildValue("si", endpoint.host.c_str(), endpoint.port);
}

void Listen(CmId& id, const std::string& host, uint16_t port, int backlog) {
  const WithoutGil released;
  id.Bind({host, port});
  id.Listen(backlog);
}

void ResolveAddress(CmId& id, const std::string& host, uint16_t port, const std::optional<std::string>& source,
                    int timeout_ms) {
  const WithoutGil released;
  id.ResolveAddress({host, port}, source, timeout_ms);
}

SharedWork ResolveRoute(CmId& id, int timeout_ms) { return Plan({id.PrepareResolveRoute(timeout_ms)}); }

template <auto step>
void Establish(CmId& id, Bytes data, uint8_t own_reads, uint8_t served_reads, uint8_t retries, uint8_t rnr_retries) {
  Blocking<step>(id, ConnectionParameters{data.text(), own_reads, served_reads, retries, rnr_retries});
}

void Reject(CmId& id, Bytes data) { Blocking<&CmId::Reject>(id, data.text()); }

// Devices and memory

PyObject* PortOf(CmId& id) { return Py_BuildValue("Ni", PyLong_FromVoidPtr(id.raw()->verbs), id.raw()->port_num); }

SharedHandle OpenDevice(CmId& id) {
  const WithoutGil released;
  return std::make_shared<Handle>(std::make_shared<Context>(Device::Open(id.raw()->verbs)));
}

PyObject* QueryDevice(Context& context, uint8_t port_number) {
  ibv_device_attr device{};
  ibv_port_attr port{};
  bool has_windows;
  {
    const WithoutGil released;
    Check("ibv_query_device", library().query_device(context.raw(), &device));
    Check("ibv_query_port", library().query_port(context.raw(), port_number, &port));
    has_windows = HasWindows(context.raw(), device);
  }
  return Py_BuildValue("sIiiiiNINNN", context.raw()->device->name, device.vendor_id, device.max_qp_wr, device.max_cqe,
                       device.max_qp_init_rd_atom, device.max_qp_rd_atom, ToPython(uint64_t{device.max_mr_size}),
                       port.max_msg_sz, ToPython(context.raw()->device->transport_type == IBV_TRANSPORT_IWARP),
                       ToPython(device.atomic_cap != IBV_ATOMIC_NONE), ToPython(has_windows));
}

SharedHandle CreateDomain(Context& context) { return Create<ProtectionDomain>(context); }

SharedWork RegisterRange(ProtectionDomain& domain, const std::shared_ptr<Mapping>& mapping, size_t offset,
                         size_t length, int access) {
  const auto mr = std::make_shared<std::shared_ptr<ibv_mr>>();
  return Plan({[=, pd = domain.raw()] { *mr = Register(pd, mapping, offset, length, access); },
               [mr, domain = Share(domain)] {
                 if (!domain->is_open()) throw OsError("ibv_reg_mr", EBADF, "the protection domain is closed");
                 const auto region = std::make_shared<MemoryRegion>(*domain, std::move(*mr));
                 return Py_BuildValue("NI", ToPython(std::make_shared<Handle>(region)), region->raw()->rkey);
               }});
}

// The region is closed on return, and out of the device's reach once the work has run.
SharedWork Deregister(const SharedHandle& handle) {
  const auto mr = std::make_shared<std::shared_ptr<ibv_mr>>(dynamic_cast<MemoryRegion&>(*handle->object).raw());
  Close(handle);
  return Plan({[mr] { mr->reset(); }});
}

PyObject* CreateWindow(QueuePair& pair) {
  const SharedHandle window = Create<MemoryWindow>(pair);
  return Py_BuildValue("NI", ToPython(window), static_cast<MemoryWindow&>(*window->object).rkey());
}

uint32_t PostBind(MemoryWindow& window, uint64_t id, MemoryRegion& region, size_t offset, size_t length, int access) {
  return window.PostBind(id, region, offset, length, access);
}

// Queues

SharedHandle CreateCompletionQueue(Context& context, int entries) { return Create<CompletionQueue>(context, entries); }

SharedWork CreateQueuePair(CmId& id, ProtectionDomain& domain, CompletionQueue& queue, uint32_t send_depth,
                           uint32_t receive_depth, uint16_t inline_bytes) {
  const QueuePair::Plan plan{Share(id), Share(domain), Share(queue),  Share(queue),
                             nullptr,   send_depth,    receive_depth, inline_bytes};
  const auto allocation = std::make_shared<QueuePair::Allocation>();
  return Plan({[allocation, allocate = QueuePair::Prepare(plan)] { *allocation = allocate(); },
               [allocation, plan] {
                 return ToPython(std::make_shared<Handle>(std::make_shared<QueuePair>(plan, std::move(*allocation))));
               }});
}

void PostReceive(QueuePair& pair, uint64_t id, MemoryRegion& region, size_t offset, uint32_t length) {
  const Request request{static_cast<double>(id), Operation::kReceive, &region, offset, length};
  pair.PostReceives(&request, 1);
}

void PostSend(QueuePair& pair, uint64_t id, MemoryRegion& region, size_t offset, uint32_t length, bool is_signalled) {
  pair.Post({{static_cast<double>(id), Operation::kSend, &region, offset, length}, is_signalled});
}

void PostOneSided(QueuePair& pair, uint64_t id, uint8_t operation, MemoryRegion& region, size_t offset, uint32_t length,
                  uint32_t rkey, uint64_t address, uint64_t operand, uint64_t swap) {
  const Request local{static_cast<double>(id), static_cast<Operation>(operation), &region, offset, length};
  pair.Post({local, true, address, rkey, operand, swap});
}

PyObject* Poll(CompletionQueue& queue) {
  Completion polled[CompletionQueue::kMaxPolled];
  const int count = queue.Poll(polled);
  PyObject* completions = Checked(PyTuple_New(count));
  for (int index = 0; index < count; index++) {
    const Completion& next = polled[index];
    const char* failure =
        next.status == IBV_WC_SUCCESS ? nullptr : library().wc_status_str(static_cast<ibv_wc_status>(next.status));
    PyObject* record = Py_BuildValue("iLIz", static_cast<int>(next.operation), static_cast<long long>(next.id),
                                     next.byte_length, failure);
    if (record == nullptr || PyTuple_SetItem(completions, index, record) != 0) {
      Py_DECREF(completions);
      throw Raised();
    }
  }
  return completions;
}

}  // namespace

PyMethodDef* VerbsFunctions() {
  static PyMethodDef functions[] = {
      Export<Run>("run"),
      Export<Finish>("finish"),
      Export<Close>("close"),
      Export<Serial>("serial"),
      Export<Descriptor>("descriptor"),
      Export<CreateEventChannel>("create_event_channel"),
      Export<TakeEvent>("take_event"),
      Export<CreateId>("create_id"),
      Export<AddressOf>("address_of"),
      Export<Blocking<&CmId::SetTrafficClass, CmId, uint8_t>>("set_traffic_class"),
      Export<Blocking<&CmId::SetAckTimeout, CmId, uint8_t>>("set_ack_timeout"),
      Export<Listen>("listen"),
      Export<ResolveAddress>("resolve_address"),
      Export<ResolveRoute>("resolve_route"),
      Export<Establish<&CmId::Connect>>("connect"),
      Export<Establish<&CmId::Accept>>("accept"),
      Export<Reject>("reject"),
      Export<Blocking<&CmId::Disconnect, CmId>>("disconnect"),
      Export<PortOf>("port_of"),
      Export<OpenDevice>("open_device"),
      Export<QueryDevice>("query_device"),
      Export<CreateDomain>("create_domain"),
      Export<RegisterRange>("register"),
      Export<Deregister>("deregister"),
      Export<CreateWindow>("create_window"),
      Export<PostBind>("post_bind"),
      Export<CreateCompletionQueue>("create_completion_queue"),
      Export<CreateQueuePair>("create_queue_pair"),
      Export<PostReceive>("post_receive"),
      Export<PostSend>("post_send"),
      Export<PostOneSided>("post_one_sided"),
      Export<Poll>("poll"),
      Export<Blocking<&CompletionQueue::Arm, CompletionQueue>>("arm"),
      Export<Blocking<&CompletionQueue::OnReadable, CompletionQueue>>("acknowledge"),
      {},
  };
  return functions;
}

}  // namespace rdma_rpc::python

#else

PyMethodDef* rdma_rpc::python::VerbsFunctions() {
  static PyMethodDef none{};
  return &none;
}

#endif
