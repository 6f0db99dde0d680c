#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "library.h"

namespace rdma_rpc::verbs {

struct DeviceSummary {
  std::string name;
  uint64_t guid;
  ibv_transport_type transport;
  std::string sysfs_path;
};

// Opens nothing. Empty on a kernel without RDMA. Throws at the limit on open files, where it cannot tell.
std::vector<DeviceSummary> ListDevices();

// Allocates a type 2 window to find out, since some devices advertise windows that they cannot allocate.
bool HasWindows(ibv_context* context, const ibv_device_attr& attributes);

struct AsyncEvent {
  // The name of the ibv_event_type without its prefix, or "OTHER" for one that nothing handles.
  std::string_view type;
  // The serial of the queue, or 0.
  uint32_t subject;
};

// An open device. A CM id works only with the context that librdmacm opened, of which a process has one, so all
// threads share this object.
class Device {
 public:
  static std::shared_ptr<Device> Open(const std::string& name);
  static std::shared_ptr<Device> Open(ibv_context* context);

  explicit Device(ibv_context** list);
  ~Device();

  ibv_context* context() const { return list_[0]; }

  // The kernel gives each async event to one reader, who therefore copies it to every subscriber. A subscriber is an
  // eventfd, which becomes readable when there is something to take.
  void Subscribe(int event_fd);
  void Unsubscribe(int event_fd);
  std::vector<AsyncEvent> TakeEvents(int event_fd);

 private:
  std::optional<AsyncEvent> ReadEvent();

  ibv_context** const list_;
  std::mutex mutex_;
  std::unordered_map<int, std::vector<AsyncEvent>> inboxes_;
  bool is_gone_ = false;
};

// Has librdmacm list the devices. It then opens those that are new, which blocks, and closes those that were removed,
// which the kernel may be waiting for. Safe on any thread.
void RefreshDevices();

}  // namespace rdma_rpc::verbs
