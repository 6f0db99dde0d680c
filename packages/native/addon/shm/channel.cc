#include "shm/channel.h"

namespace rdma_rpc::shm {
namespace {

// Small batches that have queued up share one call into JavaScript, up to a size that still lets both ends work at
// once.
constexpr uint32_t kJoinedBytes = 2048;
// A longer batch may hold pieces of large messages, which JavaScript copies from the ring straight to their place.
constexpr uint32_t kInPlaceBytes = 8 * 1024;

}  // namespace

Channel::Channel(Napi::Env env, const Parts& parts)
    : PollSource(env, parts.mode),
      socket_(parts.socket),
      memory_(parts.memory),
      own_(area().ends[!parts.is_listener]),
      peer_(area().ends[parts.is_listener]),
      writer_(area().rings[!parts.is_listener], peer_.consumed),
      reader_(area().rings[parts.is_listener], own_.consumed),
      window_(Napi::Uint32Array(parts.window).Data()),
      inbox_(Napi::Uint8Array(parts.inbox).Data()),
      window_owner_(Napi::Persistent(parts.window)),
      inbox_owner_(Napi::Persistent(parts.inbox)) {
  AfterWriting();
}

void Channel::Start(Napi::Value on_batch, Napi::Value on_writable, Napi::Value on_corrupt) {
  listeners_.emplace(on_batch, on_writable, on_corrupt);
  socket_->SetDoorbellTarget(weak_from_this());
  Activate();
}

bool Channel::Publish(uint32_t end) {
  if (end <= writer_.start() || end > writer_.limit()) return false;
  writer_.Publish(end - writer_.start());
  WakePeer(kWakeForRecord);
  AfterWriting();
  return true;
}

bool Channel::MakeRoom(uint32_t length) {
  const uint32_t start = writer_.start();
  const bool has_room = writer_.MakeRoom(length);
  if (!has_room) wanted_ = length;
  // The peer must pass the record that skips to the ring's start before the room behind it is free.
  if (writer_.start() != start) WakePeer(kWakeForRecord);
  AfterWriting();
  return has_room;
}

void Channel::AfterWriting() {
  window_[0] = writer_.start();
  window_[1] = writer_.limit();
  if (listeners_) Activate();
}

void Channel::WakePeer(uint32_t reason) {
  if ((peer_.wake.load() & reason) == 0 || peer_.wake.exchange(0) == 0) return;
  socket_->RingDoorbell();
  NoteWakeUp();
}

uint32_t Channel::Take(bool joins) {
  const uint32_t began = reader_.position();
  uint32_t filled = 0;
  const uint32_t capacity = joins ? kJoinedBytes : 1;
  // A peer that keeps writing cannot keep us here for more than a lap.
  while (filled < capacity && reader_.position() - began < kRingBytes) {
    if (!reader_.Take(inbox_, filled, filled == 0 ? kMaxBatchBytes : capacity)) break;
  }
  reader_.Release();
  WakePeer(kWakeForRoom);
  return filled;
}

bool Channel::DeliverBatch() {
  const std::optional<RingReader::Record> record = reader_.Peek();
  const bool was_backlogged = std::exchange(backlogged_, record.has_value());
  if (!record) return reader_.corrupt();
  const Napi::Env env = listeners_->on_batch.env();
  if (record->length >= kInPlaceBytes) {
    reader_.Pass(*record);
    listeners_->on_batch.Call({Napi::Number::New(env, record->length), Napi::Number::New(env, record->offset)});
    reader_.Release();
    WakePeer(kWakeForRoom);
    return true;
  }
  // Looking for a second record costs a cache miss, which a lone batch should not wait for.
  const uint32_t length = Take(was_backlogged);
  if (length > 0) listeners_->on_batch.Call({Napi::Number::New(env, length)});
  return true;
}

bool Channel::Poll() {
  if (reader_.corrupt() || writer_.corrupt()) {
    StopPolling();
    listeners_->on_corrupt.Call();
    return true;
  }
  if (wanted_ && writer_.HasRoom(*wanted_)) {
    wanted_.reset();
    listeners_->on_writable.Call();
    // A sender that always has more must not keep this end from receiving.
    if (!stopped()) DeliverBatch();
    return true;
  }
  return DeliverBatch() || writer_.corrupt();
}

void Channel::Arm() { own_.wake.store(kWakeForRecord | (wanted_ ? kWakeForRoom : 0)); }

void Channel::Disarm() { own_.wake.store(0, std::memory_order_relaxed); }

bool Channel::SharesCore(int core) {
  const uint32_t word = core + 1;
  if (own_.core.load() != word) own_.core.store(word);
  return word != 0 && peer_.core.load() == word && peer_.wake.load() == 0;
}

}  // namespace rdma_rpc::shm
