#include "memory/mapping-bindings.h"

#include <optional>
#include <unordered_set>

#include "support/background-work.h"
#include "support/binding.h"
#include "support/callback.h"
#include "support/handle.h"
#include "support/numbers.h"

namespace rdma_rpc {
namespace {

// Lives until an ArrayBuffer's finalizer has run.
struct BufferClaim {
  std::shared_ptr<AddressRange> range;
  // Only a buffer for user code has one.
  std::optional<Callback> on_unreachable;
};

// Node.js keeps only the address of a buffer that it reads, writes or fills in the background, and detaching the buffer
// does not stop that work. So a range stays mapped until the event loop is seen to have no request under way.
struct LingeringRanges {
  explicit LingeringRanges(Environment&) {}
  std::unordered_set<std::shared_ptr<AddressRange>> ranges;
};

bool HasBackgroundWork(napi_env env) {
  uv_loop_t* loop;
  return napi_get_uv_event_loop(env, &loop) != napi_ok || loop->active_reqs.count > 0;
}

// Node-API refuses every call that could run JavaScript from the moment that a thread starts to end.
bool IsThreadEnding(napi_env env) {
  napi_value null;
  bool equal;
  return napi_get_null(env, &null) != napi_ok || napi_strict_equals(env, null, null, &equal) != napi_ok;
}

void FinalizeBuffer(napi_env env, void*, void* hint) {
  const std::unique_ptr<BufferClaim> claim(static_cast<BufferClaim*>(hint));
  if (!claim->on_unreachable) return;
  if (IsThreadEnding(env)) {
    // An ending thread runs every finalizer, also that of a buffer whose memory user code has moved to another thread.
    if (claim->range->attached_user_buffers > 0 || HasBackgroundWork(env)) claim->range->mapped_for_ever = true;
    return;
  }
  RunFromLoop(env, [&] {
    auto& lingering = Environment::Of(env).Singleton<LingeringRanges>().ranges;
    if (HasBackgroundWork(env)) {
      lingering.insert(claim->range);
    } else {
      lingering.clear();
    }
    claim->on_unreachable->Call();
  });
}

Napi::Value Describe(Napi::Env env, std::shared_ptr<Mapping> mapping) {
  Napi::Object result = Napi::Object::New(env);
  result.Set("fd", mapping->fd());
  result.Set("mapping", Handle<Mapping>::New(env, mapping));
  return result;
}

BINDING(Napi::Value, createMapping) {
  const Mapping::Options options{arguments[1].As<Napi::Boolean>(), arguments[2].As<Napi::Number>()};
  return Describe(arguments.Env(), Mapping::Create(To<size_t>(arguments[0]), options));
}

BINDING(Napi::Value, createPrivateMapping) {
  return Describe(arguments.Env(), Mapping::CreatePrivate(To<size_t>(arguments[0])));
}

BINDING(Napi::Value, adoptMapping) {
  UniqueFd fd(arguments[0].As<Napi::Number>().Int32Value());
  return Describe(arguments.Env(), Mapping::Adopt(std::move(fd), To<size_t>(arguments[1])));
}

BINDING(void, closeMappingDescriptor) { MappingOf(arguments[0])->CloseDescriptor(); }

// A large mapping is freed on the thread pool, since freeing pages takes over 100 ms for each GiB.
BINDING(Napi::Value, closeMapping) {
  constexpr size_t kLargestClosedAtOnce = 1 << 20;
  std::shared_ptr<Mapping> mapping = std::move(Handle<Mapping>::From(arguments[0], "a mapping"));
  if (!mapping || mapping->size() <= kLargestClosedAtOnce) return arguments.Env().Undefined();
  return BackgroundWork::Start(arguments.Env(), [last = std::move(mapping)]() mutable { last.reset(); });
}

BINDING(Napi::Value, createMappedBuffer) {
  const Napi::Env env = arguments.Env();
  const std::shared_ptr<Mapping> mapping = MappingOf(arguments[0]);
  const size_t offset = To<size_t>(arguments[1]);
  const size_t length = To<size_t>(arguments[2]);
  if (offset + length > mapping->size()) throw Napi::RangeError::New(env, "The range is outside the mapping.");
  auto claim = std::make_unique<BufferClaim>();
  claim->range = mapping->range();
  if (!arguments[3].IsUndefined()) {
    claim->on_unreachable.emplace(arguments[3]);
    ++claim->range->attached_user_buffers;
  }
  // Released first, since Node runs the finalizer for some failures too.
  napi_value buffer;
  const napi_status status =
      napi_create_external_arraybuffer(env, mapping->data() + offset, length, FinalizeBuffer, claim.release(), &buffer);
  NAPI_THROW_IF_FAILED(env, status, Napi::Value());
  return Napi::Value(env, buffer);
}

BINDING(bool, detachMappedBuffer) {
  const std::shared_ptr<Mapping> mapping = MappingOf(arguments[0]);
  auto buffer = arguments[1].As<Napi::ArrayBuffer>();
  const bool detached = !buffer.IsDetached() && napi_detach_arraybuffer(arguments.Env(), buffer) == napi_ok;
  if (detached) --mapping->range()->attached_user_buffers;
  return detached;
}

}  // namespace

std::shared_ptr<Mapping> MappingOf(Napi::Value handle) {
  const std::shared_ptr<Mapping>& mapping = Handle<Mapping>::From(handle, "a mapping");
  if (!mapping) throw Napi::Error::New(handle.Env(), "The mapping is closed.");
  return mapping;
}

}  // namespace rdma_rpc
