#include <vector>

#include "memory/mapping-bindings.h"
#include "shm/channel.h"
#include "support/binding.h"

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

BINDING(uint32_t, channelOpen) {
  const Channel::Parts parts{Socket::From(arguments[0]),           MappingOf(arguments[1]),
                             arguments[2].As<Napi::Boolean>(),     ParsePollMode(arguments[3]),
                             arguments[4].As<Napi::Uint32Array>(), arguments[5].As<Napi::Uint8Array>()};
  if (parts.memory->size() < sizeof(SharedArea) || parts.window.ByteLength() < 2 * sizeof(uint32_t) ||
      parts.inbox.ByteLength() < kMaxBatchBytes) {
    throw Napi::RangeError::New(arguments.Env(), "A buffer is too small for a channel.");
  }
  return TableOf(arguments.Env()).Add(std::make_shared<Channel>(arguments.Env(), parts));
}

BINDING(void, channelStart) { ChannelOf(arguments[0]).Start(arguments[1], arguments[2], arguments[3]); }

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

const Binding kPublish("channelPublish", [](Napi::Env env, const char* name) {
  napi_value publish;
  const napi_status status = napi_create_function(env, name, NAPI_AUTO_LENGTH, Publish, &TableOf(env), &publish);
  NAPI_THROW_IF_FAILED(env, status, Napi::Value());
  return Napi::Value(env, publish);
});

BINDING(bool, channelMakeRoom) {
  const uint32_t length = arguments[1].As<Napi::Number>();
  if (length > kMaxBatchBytes) throw Napi::RangeError::New(arguments.Env(), "The batch is too long for the ring.");
  return ChannelOf(arguments[0]).MakeRoom(length);
}

BINDING(void, channelStopPolling) { ChannelOf(arguments[0]).StopPolling(); }

BINDING(uint32_t, channelTake) { return ChannelOf(arguments[0]).Take(/*joins=*/true); }

BINDING(void, channelClose) { TableOf(arguments.Env()).Remove(arguments[0].As<Napi::Number>()); }

}  // namespace
}  // namespace rdma_rpc::shm
