#pragma once

#include <napi.h>

#include <memory>
#include <optional>
#include <string>

#include "core/support/unique-fd.h"
#include "poller/poller.h"
#include "support/callback.h"
#include "support/fd-watcher.h"

namespace rdma_rpc::shm {

// An abstract Unix socket of packets. It carries set-up messages with descriptors, which node:net cannot, and
// doorbells.
class Socket final : private Resource {
 public:
  struct Packet {
    // Empty at the end of the connection.
    std::string bytes;
    UniqueFd attachment;
    bool lost_attachment;
  };

  Socket(Napi::Env env, UniqueFd fd, bool listening);

  static const std::shared_ptr<Socket>& From(Napi::Value value);

  // -1 once closed.
  int fd() const { return fd_.get(); }
  // `on_ready` is called while there is a connection to accept, a packet to receive or, if asked for, room to send.
  void SetListener(Napi::Value on_ready) { on_ready_ = std::make_unique<Callback>(on_ready); }
  FdWatcher& watcher() { return watcher_; }
  // Doorbells activate `source`, and never reach JavaScript.
  void SetDoorbellTarget(std::weak_ptr<PollSource> source) { doorbell_target_ = std::move(source); }

  void RingDoorbell() const;
  // Returns 0 or an errno. `attachment` is a descriptor or -1.
  int Send(const void* bytes, size_t length, int attachment) const;
  // The next packet that is no doorbell. Its descriptor is closed unless taken before the next call.
  std::optional<std::string> Receive();
  UniqueFd TakeAttachment() { return std::move(attachment_); }
  void Close();

 private:
  void OnEvents(int events);
  void ReadAhead();
  void OnTeardown() override { Close(); }

  UniqueFd fd_;
  FdWatcher watcher_;
  const bool listening_;
  std::shared_ptr<UniqueFd> spare_;
  std::unique_ptr<Callback> on_ready_;
  std::weak_ptr<PollSource> doorbell_target_;
  std::optional<Packet> next_;
  UniqueFd attachment_;
};

}  // namespace rdma_rpc::shm
