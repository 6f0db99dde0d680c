#include "core/memory/one-sided.h"

#include "memory/mapping-bindings.h"
#include "support/module.h"
#include "support/numbers.h"

namespace rdma_rpc::shm {
namespace {

// Takes a mapping, an offset, the local bytes, and whether to stream.
template <auto copy>
void Copy(const Napi::CallbackInfo& info) {
  auto local = info[2].As<Napi::Uint8Array>();
  copy(*MappingOf(info[0]), ToUint64(info[1]), local.Data(), local.ByteLength(), info[3].As<Napi::Boolean>());
}

// Takes two mappings, and three numbers for each range: its offset in the first, its offset in the second, its length.
void CopyRanges(const Napi::CallbackInfo& info) {
  const std::shared_ptr<Mapping> from = MappingOf(info[0]);
  const std::shared_ptr<Mapping> to = MappingOf(info[1]);
  const auto numbers = info[2].As<Napi::Float64Array>();
  const auto whole = [](double number) { return number >= 0 && number < 0x1p53 ? uint64_t(number) : UINT64_MAX; };
  const double* range = numbers.Data();
  for (size_t left = numbers.ElementLength() / 3; left > 0; --left, range += 3) {
    const uint64_t length = whole(range[2]);
    WriteMapping(*to, whole(range[1]), Locate(*from, whole(range[0]), length), length, false);
  }
}

Napi::Value Add(const Napi::CallbackInfo& info) {
  return Napi::BigInt::New(info.Env(), FetchAdd(*MappingOf(info[0]), ToUint64(info[1]), ToUint64(info[2])));
}

Napi::Value Swap(const Napi::CallbackInfo& info) {
  const uint64_t old = CompareSwap(*MappingOf(info[0]), ToUint64(info[1]), ToUint64(info[2]), ToUint64(info[3]));
  return Napi::BigInt::New(info.Env(), old);
}

const Module kModule([](Napi::Env, Napi::Object exports) {
  Export<Copy<ReadMapping>>(exports, "mappingRead");
  Export<Copy<WriteMapping>>(exports, "mappingWrite");
  Export<CopyRanges>(exports, "mappingCopyRanges");
  Export<Add>(exports, "mappingFetchAdd");
  Export<Swap>(exports, "mappingCompareSwap");
});

}  // namespace
}  // namespace rdma_rpc::shm
