#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include <endian.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "core/support/unique-fd.h"
#include "device.h"
#include "verbs-object.h"

namespace rdma_rpc::verbs {
namespace {

// A subscriber that never reads must not grow for ever.
constexpr size_t kInboxCapacity = 4096;
constexpr std::string_view kDeviceFatal = "DEVICE_FATAL";

[[noreturn]] void ThrowNotListed() {
  CheckDescriptorsRemain("rdma_get_devices");
  throw OsError("rdma_get_devices", ENODEV);
}

// The list from rdma_get_devices holds a reference to each context in it. Moving ours into a list of its own keeps
// that device open, and no other: one that is removed must be free to go.
template <typename Predicate>
ibv_context** TakeFromDeviceList(Predicate is_wanted) {
  int count = 0;
  ibv_context** all = library().get_devices(&count);
  if (all == nullptr) ThrowNotListed();
  ibv_context** own = nullptr;
  for (int index = 0; index < count && own == nullptr; index++) {
    if (!is_wanted(all[index])) continue;
    own = static_cast<ibv_context**>(calloc(2, sizeof *own));
    if (own == nullptr) break;
    own[0] = all[index];
    all[index] = all[count - 1];
    all[count - 1] = nullptr;
  }
  library().free_devices(all);
  if (own == nullptr) ThrowNotListed();
  return own;
}

template <typename Predicate>
std::shared_ptr<Device> OpenShared(Predicate is_wanted) {
  // Leaked, because a worker may still run while the process's statics are destroyed.
  static auto& mutex = *new std::mutex;
  static auto& opened = *new std::unordered_map<ibv_context*, std::weak_ptr<Device>>;
  const std::lock_guard lock(mutex);
  ibv_context** list = TakeFromDeviceList(is_wanted);
  std::weak_ptr<Device>& known = opened[list[0]];
  std::shared_ptr<Device> device = known.lock();
  if (device) {
    library().free_devices(list);
    return device;
  }
  known = device = std::make_shared<Device>(list);
  MakeNonBlocking(device->context()->async_fd);
  return device;
}

// librdmacm never closes the context of a host's last device, and the removal of a software device waits for that. So
// close its files here, and leave stand-ins under their numbers for librdmacm to close when a device next appears.
void LetGoIfRemoved(const ibv_context& context) {
  struct stat file;
  if (fstat(context.cmd_fd, &file) != 0 || file.st_nlink != 0) return;
  const UniqueFd stand_in(open("/dev/null", O_RDONLY | O_CLOEXEC));
  if (!stand_in) return;
  for (const int fd : {context.cmd_fd, context.async_fd}) dup3(stand_in.get(), fd, O_CLOEXEC);
}

AsyncEvent Describe(const ibv_async_event& event) {
#define CASE(name, queue) \
  case IBV_EVENT_##name:  \
    return AsyncEvent { #name, ContextAsSerial(event.element.queue->queue##_context) }
  switch (event.event_type) {
    CASE(CQ_ERR, cq);
    CASE(QP_FATAL, qp);
    CASE(QP_REQ_ERR, qp);
    CASE(QP_ACCESS_ERR, qp);
    CASE(QP_LAST_WQE_REACHED, qp);
    CASE(SRQ_ERR, srq);
    CASE(SRQ_LIMIT_REACHED, srq);
    default:
      return {event.event_type == IBV_EVENT_DEVICE_FATAL ? kDeviceFatal : "OTHER", 0};
  }
#undef CASE
}

}  // namespace

std::vector<DeviceSummary> ListDevices() {
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(library().get_device_list(&count),
                                                                  library().free_device_list);
  std::vector<DeviceSummary> devices;
  for (int index = 0; list && index < count; index++) {
    ibv_device* device = list.get()[index];
    devices.push_back(
        {device->name, be64toh(library().get_device_guid(device)), device->transport_type, device->ibdev_path});
  }
  if (devices.empty()) CheckDescriptorsRemain("ibv_get_device_list");
  return devices;
}

bool HasWindows(ibv_context* context, const ibv_device_attr& attributes) {
  if ((attributes.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) == 0)
    return false;
  ibv_pd* pd = Check("ibv_alloc_pd", library().alloc_pd(context));
  ibv_mw* window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
  if (window != nullptr) ibv_dealloc_mw(window);
  library().dealloc_pd(pd);
  return window != nullptr;
}

void RefreshDevices() {
  if (ibv_context** list = library().get_devices(nullptr)) library().free_devices(list);
}

std::shared_ptr<Device> Device::Open(const std::string& name) {
  return OpenShared([&](ibv_context* candidate) { return name == candidate->device->name; });
}

std::shared_ptr<Device> Device::Open(ibv_context* context) {
  return OpenShared([&](ibv_context* candidate) { return candidate == context; });
}

Device::Device(ibv_context** list) : list_(list) {}

Device::~Device() {
  LetGoIfRemoved(*context());
  library().free_devices(list_);
  RefreshDevices();
}

void Device::Subscribe(int event_fd) {
  const std::lock_guard lock(mutex_);
  inboxes_[event_fd];
}

void Device::Unsubscribe(int event_fd) {
  const std::lock_guard lock(mutex_);
  inboxes_.erase(event_fd);
}

std::vector<AsyncEvent> Device::TakeEvents(int event_fd) {
  const std::lock_guard lock(mutex_);
  while (const auto event = ReadEvent()) {
    for (auto& [subscriber, inbox] : inboxes_) {
      if (inbox.size() < kInboxCapacity || event->type == kDeviceFatal) inbox.push_back(*event);
      eventfd_write(subscriber, 1);
    }
  }
  eventfd_t ignored;
  eventfd_read(event_fd, &ignored);
  auto events = std::exchange(inboxes_[event_fd], {});
  // The descriptor of a device that is gone stays readable. Saying so each time makes every watcher let go of it.
  if (is_gone_) events.push_back({kDeviceFatal, 0});
  return events;
}

std::optional<AsyncEvent> Device::ReadEvent() {
  ibv_async_event event;
  if (library().get_async_event(context(), &event) != 0) {
    is_gone_ = errno != EAGAIN && errno != EINTR;
    return std::nullopt;
  }
  // Copy, then ack at once: destroying the event's subject blocks until the ack, and may follow right after it.
  const AsyncEvent copy = Describe(event);
  library().ack_async_event(&event);
  return copy;
}

}  // namespace rdma_rpc::verbs

#endif
