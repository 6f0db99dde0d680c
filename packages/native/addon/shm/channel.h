#pragma once

#include <napi.h>

#include <memory>
#include <optional>

#include "core/shm/ring-pair.h"
#include "poller/poller.h"
#include "shm/socket.h"
#include "support/callback.h"

namespace rdma_rpc::shm {

// One end of a pair of rings. JavaScript writes batches straight into the outgoing ring, within a window that this
// class keeps up to date, and gets incoming ones in its thread's inbox, or a long one as an offset into their ring.
class Channel final : public PollSource {
 public:
  struct Parts {
    std::shared_ptr<Socket> socket;
    std::shared_ptr<Mapping> memory;
    bool is_listener;
    PollMode mode;
    // The start and the limit of the next batch, as offsets into the outgoing ring.
    Napi::Uint32Array window;
    Napi::Uint8Array inbox;
  };

  Channel(Napi::Env env, const Parts& parts);

  void Start(Napi::Value on_batch, Napi::Value on_writable, Napi::Value on_corrupt);
  // Sends the window's bytes up to the offset `end`. Returns false if that is outside the window.
  bool Publish(uint32_t end);
  // Moves the window to room for `length` bytes, or else calls `on_writable` once there is some.
  bool MakeRoom(uint32_t length);
  // Moves the next batch to the inbox, with `joins` also the small ones behind it, and returns their length.
  uint32_t Take(bool joins);

 private:
  struct Listeners {
    Listeners(Napi::Value batch, Napi::Value writable, Napi::Value corrupt)
        : on_batch(batch), on_writable(writable), on_corrupt(corrupt) {}
    Callback on_batch, on_writable, on_corrupt;
  };

  bool Poll() override;
  void Arm() override;
  void Disarm() override;
  bool SharesCore(int core) override;
  bool DeliverBatch();
  void AfterWriting();
  void WakePeer(uint32_t reason);

  const std::shared_ptr<Socket> socket_;
  RingPair rings_;
  uint32_t* const window_;
  uint8_t* const inbox_;
  const Napi::Reference<Napi::Uint32Array> window_owner_;
  const Napi::Reference<Napi::Uint8Array> inbox_owner_;
  std::optional<Listeners> listeners_;
  // The length that MakeRoom last refused.
  std::optional<uint32_t> wanted_;
  // Whether the last poll found a record.
  bool backlogged_ = false;
};

}  // namespace rdma_rpc::shm
