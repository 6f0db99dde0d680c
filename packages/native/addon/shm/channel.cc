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
      rings_(parts.memory, parts.is_listener),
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
  if (end <= rings_.writer().start() || end > rings_.writer().limit()) return false;
  rings_.writer().Publish(end - rings_.writer().start());
  WakePeer(kWakeForRecord);
  AfterWriting();
  return true;
}

bool Channel::MakeRoom(uint32_t length) {
  const uint32_t start = rings_.writer().start();
  const bool has_room = rings_.writer().MakeRoom(length);
  if (!has_room) wanted_ = length;
  // The peer must pass the record that skips to the ring's start before the room behind it is free.
  if (rings_.writer().start() != start) WakePeer(kWakeForRecord);
  AfterWriting();
  return has_room;
}

void Channel::AfterWriting() {
  window_[0] = rings_.writer().start();
  window_[1] = rings_.writer().limit();
  if (listeners_) Activate();
}

void Channel::WakePeer(uint32_t reason) {
  if (!rings_.ShouldWakePeer(reason)) return;
  socket_->RingDoorbell();
  NoteWakeUp();
}

uint32_t Channel::Take(bool joins) {
  const uint32_t filled = rings_.Take(inbox_, joins ? kJoinedBytes : 1);
  WakePeer(kWakeForRoom);
  return filled;
}

bool Channel::DeliverBatch() {
  const std::optional<RingReader::Record> record = rings_.reader().Peek();
  const bool was_backlogged = std::exchange(backlogged_, record.has_value());
  if (!record) return rings_.reader().corrupt();
  const Napi::Env env = listeners_->on_batch.env();
  if (record->length >= kInPlaceBytes) {
    rings_.reader().Pass(*record);
    listeners_->on_batch.Call({Napi::Number::New(env, record->length), Napi::Number::New(env, record->offset)});
    rings_.reader().Release();
    WakePeer(kWakeForRoom);
    return true;
  }
  // Looking for a second record costs a cache miss, which a lone batch should not wait for.
  const uint32_t length = Take(was_backlogged);
  if (length > 0) listeners_->on_batch.Call({Napi::Number::New(env, length)});
  return true;
}

bool Channel::Poll() {
  if (rings_.corrupt()) {
    StopPolling();
    listeners_->on_corrupt.Call();
    return true;
  }
  if (wanted_ && rings_.writer().HasRoom(*wanted_)) {
    wanted_.reset();
    listeners_->on_writable.Call();
    // A sender that always has more must not keep this end from receiving.
    if (!stopped()) DeliverBatch();
    return true;
  }
  return DeliverBatch() || rings_.writer().corrupt();
}

void Channel::Arm() { rings_.Arm(wanted_.has_value()); }

void Channel::Disarm() { rings_.Disarm(); }

bool Channel::SharesCore(int core) { return rings_.SharesCore(core); }

}  // namespace rdma_rpc::shm
