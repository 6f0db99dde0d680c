#include "core/memory/one-sided.h"

#include "memory/mapping-bindings.h"
#include "support/binding.h"
#include "support/numbers.h"

namespace rdma_rpc::shm {
namespace {

// Takes a mapping, an offset, the local bytes, and whether to stream.
template <auto copy>
void Copy(Arguments arguments) {
  auto local = arguments[2].As<Napi::Uint8Array>();
  copy(*MappingOf(arguments[0]), ToUint64(arguments[1]), local.Data(), local.ByteLength(),
       arguments[3].As<Napi::Boolean>());
}

BINDING(void, mappingRead) { Copy<ReadMapping>(arguments); }
BINDING(void, mappingWrite) { Copy<WriteMapping>(arguments); }

// Takes two mappings, and three numbers for each range: its offset in the first, its offset in the second, its length.
BINDING(void, mappingCopyRanges) {
  const std::shared_ptr<Mapping> from = MappingOf(arguments[0]);
  const std::shared_ptr<Mapping> to = MappingOf(arguments[1]);
  const auto numbers = arguments[2].As<Napi::Float64Array>();
  const auto whole = [](double number) { return number >= 0 && number < 0x1p53 ? uint64_t(number) : UINT64_MAX; };
  const double* range = numbers.Data();
  for (size_t left = numbers.ElementLength() / 3; left > 0; --left, range += 3) {
    const uint64_t length = whole(range[2]);
    WriteMapping(*to, whole(range[1]), Locate(*from, whole(range[0]), length), length, false);
  }
}

BINDING(Napi::Value, mappingFetchAdd) {
  return Napi::BigInt::New(arguments.Env(),
                           FetchAdd(*MappingOf(arguments[0]), ToUint64(arguments[1]), ToUint64(arguments[2])));
}

BINDING(Napi::Value, mappingCompareSwap) {
  const uint64_t old =
      CompareSwap(*MappingOf(arguments[0]), ToUint64(arguments[1]), ToUint64(arguments[2]), ToUint64(arguments[3]));
  return Napi::BigInt::New(arguments.Env(), old);
}

}  // namespace
}  // namespace rdma_rpc::shm
