// Copies and atomics on a peer's mapped pool. Every range is checked here, since its address came from the peer.

#include <cstring>

#include "memory/mapping.h"
#include "memory/streaming-copy.h"
#include "support/module.h"
#include "support/numbers.h"

namespace rdma_rpc::shm {
namespace {

uint8_t* Locate(Napi::Env env, const Mapping& mapping, uint64_t offset, uint64_t length) {
  if (offset > mapping.size() || length > mapping.size() - offset) {
    throw Napi::RangeError::New(env, "the range is outside the peer's pool");
  }
  return mapping.data() + offset;
}

// The first two arguments are a mapping and an offset. JavaScript's share keeps the memory for the rest of the call.
uint8_t* Locate(const Napi::CallbackInfo& info, size_t length) {
  return Locate(info.Env(), *Mapping::From(info[0]), ToUint64(info[1]), length);
}

uint64_t* LocateWord(const Napi::CallbackInfo& info) {
  uint8_t* at = Locate(info, sizeof(uint64_t));
  if (reinterpret_cast<uintptr_t>(at) % sizeof(uint64_t) != 0) {
    throw Napi::RangeError::New(info.Env(), "the address is not a multiple of 8");
  }
  return reinterpret_cast<uint64_t*>(at);
}

// The fourth argument says whether the whole transfer is too long for the cache.
void Copy(const Napi::CallbackInfo& info, uint8_t* to, const uint8_t* from, size_t length) {
  if (length == 0) return;
  if (info[3].As<Napi::Boolean>()) return CopyStreaming(to, from, length);
  std::memcpy(to, from, length);
}

void Read(const Napi::CallbackInfo& info) {
  auto into = info[2].As<Napi::Uint8Array>();
  const uint8_t* from = Locate(info, into.ByteLength());
  Copy(info, into.Data(), from, into.ByteLength());
}

// A read fault maps the pages around it too, and writable, where a write fault maps one. So the first write to a pool
// takes a sixteenth of the faults if it reads ahead.
void MapByReading(const volatile uint8_t* start, size_t length) {
  constexpr size_t kFaultAroundBytes = 64 * 1024;
  for (size_t offset = 0; offset + kFaultAroundBytes <= length; offset += kFaultAroundBytes) (void)start[offset];
}

void Write(const Napi::CallbackInfo& info) {
  const auto from = info[2].As<Napi::Uint8Array>();
  uint8_t* to = Locate(info, from.ByteLength());
  MapByReading(to, from.ByteLength());
  Copy(info, to, from.Data(), from.ByteLength());
}

// Takes two mappings, and three numbers for each range: its offset in the first, its offset in the second, its length.
void CopyRanges(const Napi::CallbackInfo& info) {
  const std::shared_ptr<Mapping> from = Mapping::From(info[0]);
  const std::shared_ptr<Mapping> to = Mapping::From(info[1]);
  const auto numbers = info[2].As<Napi::Float64Array>();
  const auto whole = [](double number) { return number >= 0 && number < 0x1p53 ? uint64_t(number) : UINT64_MAX; };
  const double* range = numbers.Data();
  for (size_t left = numbers.ElementLength() / 3; left > 0; --left, range += 3) {
    const uint64_t length = whole(range[2]);
    const uint8_t* source = Locate(info.Env(), *from, whole(range[0]), length);
    uint8_t* target = Locate(info.Env(), *to, whole(range[1]), length);
    MapByReading(target, length);
    std::memcpy(target, source, length);
  }
}

Napi::Value FetchAdd(const Napi::CallbackInfo& info) {
  return Napi::BigInt::New(info.Env(), __atomic_fetch_add(LocateWord(info), ToUint64(info[2]), __ATOMIC_SEQ_CST));
}

Napi::Value CompareSwap(const Napi::CallbackInfo& info) {
  uint64_t seen = ToUint64(info[2]);
  __atomic_compare_exchange_n(LocateWord(info), &seen, ToUint64(info[3]), false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  return Napi::BigInt::New(info.Env(), seen);
}

const Module kModule([](Napi::Env, Napi::Object exports) {
  Export<Read>(exports, "mappingRead");
  Export<Write>(exports, "mappingWrite");
  Export<CopyRanges>(exports, "mappingCopyRanges");
  Export<FetchAdd>(exports, "mappingFetchAdd");
  Export<CompareSwap>(exports, "mappingCompareSwap");
});

}  // namespace
}  // namespace rdma_rpc::shm
