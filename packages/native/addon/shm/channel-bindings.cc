#include <vector>

#include "memory/mapping-bindings.h"
#include "shm/channel.h"
#include "support/module.h"

namespace rdma_rpc::shm {
namespace {

// JavaScript names a channel by its index here, since checking a handle's type tag would cost more than the send.
class ChannelTable final : private Resource {
 public:
  explicit ChannelTable(Environment& environment) : Resource(environment) {}

  uint32_t Add(std::shared_ptr<Channel> channel) {
    if (free_.empty()) {
      free_.push_back(slots_.size());
      slots_.emplace_back();
    }
    const uint32_t id = free_.back();
    free_.pop_back();
    slots_[id] = std::move(channel);
    return id;
  }

  Channel* Find(uint32_t id) const { return id < slots_.size() ? slots_[id].get() : nullptr; }

  void Remove(uint32_t id) {
    if (Find(id) == nullptr) return;
    slots_[id]->StopPolling();
    slots_[id].reset();
    free_.push_back(id);
  }

 private:
  void OnTeardown() override { slots_.clear(); }

  std::vector<std::shared_ptr<Channel>> slots_;
  std::vector<uint32_t> free_;
};

ChannelTable& TableOf(Napi::Env env) { return Environment::Of(env).Singleton<ChannelTable>(); }

Channel& ChannelOf(Napi::Value id) {
  Channel* channel = TableOf(id.Env()).Find(id.As<Napi::Number>());
  if (channel == nullptr) throw Napi::Error::New(id.Env(), "The channel is closed.");
  return *channel;
}

Napi::Value Open(const Napi::CallbackInfo& info) {
  const Channel::Parts parts{Socket::From(info[0]),           MappingOf(info[1]),
                             info[2].As<Napi::Boolean>(),     ParsePollMode(info[3]),
                             info[4].As<Napi::Uint32Array>(), info[5].As<Napi::Uint8Array>()};
  if (parts.memory->size() < sizeof(SharedArea) || parts.window.ByteLength() < 2 * sizeof(uint32_t) ||
      parts.inbox.ByteLength() < kMaxBatchBytes) {
    throw Napi::RangeError::New(info.Env(), "A buffer is too small for a channel.");
  }
  return Napi::Number::New(info.Env(), TableOf(info.Env()).Add(std::make_shared<Channel>(info.Env(), parts)));
}

void Start(const Napi::CallbackInfo& info) { ChannelOf(info[0]).Start(info[1], info[2], info[3]); }

// Runs for every batch, so it goes without node-addon-api's wrappers.
napi_value Publish(napi_env env, napi_callback_info info) {
  napi_value arguments[2];
  size_t count = 2;
  void* table;
  uint32_t id = UINT32_MAX;
  uint32_t end = 0;
  napi_get_cb_info(env, info, &count, arguments, nullptr, &table);
  napi_get_value_uint32(env, arguments[0], &id);
  napi_get_value_uint32(env, arguments[1], &end);
  Channel* channel = static_cast<ChannelTable*>(table)->Find(id);
  if (channel == nullptr || !channel->Publish(end)) napi_throw_range_error(env, nullptr, "No such batch is reserved.");
  return nullptr;
}

Napi::Value MakeRoom(const Napi::CallbackInfo& info) {
  const uint32_t length = info[1].As<Napi::Number>();
  if (length > kMaxBatchBytes) throw Napi::RangeError::New(info.Env(), "The batch is too long for the ring.");
  return Napi::Boolean::New(info.Env(), ChannelOf(info[0]).MakeRoom(length));
}

void StopPolling(const Napi::CallbackInfo& info) { ChannelOf(info[0]).StopPolling(); }

Napi::Value Take(const Napi::CallbackInfo& info) {
  return Napi::Number::New(info.Env(), ChannelOf(info[0]).Take(/*joins=*/true));
}

void Close(const Napi::CallbackInfo& info) { TableOf(info.Env()).Remove(info[0].As<Napi::Number>()); }

const Module kModule([](Napi::Env env, Napi::Object exports) {
  Export<Open>(exports, "channelOpen");
  Export<Start>(exports, "channelStart");
  Export<MakeRoom>(exports, "channelMakeRoom");
  Export<StopPolling>(exports, "channelStopPolling");
  Export<Take>(exports, "channelTake");
  Export<Close>(exports, "channelClose");
  napi_value publish;
  const napi_status status =
      napi_create_function(env, "channelPublish", NAPI_AUTO_LENGTH, Publish, &TableOf(env), &publish);
  NAPI_THROW_IF_FAILED_VOID(env, status);
  exports.Set("channelPublish", publish);
});

}  // namespace
}  // namespace rdma_rpc::shm
