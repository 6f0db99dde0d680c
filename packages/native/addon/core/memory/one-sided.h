#pragma once

// Copies and atomics on a peer's mapped pool. Every range is checked here, since its address came from the peer.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <stdexcept>

#include "core/memory/mapping.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace rdma_rpc {

// Copies without first reading the target into the cache, which is a third of the traffic of a copy that does not fit
// there. memcpy does so by itself only when one call is that long, and a transfer comes in chunks.
inline void CopyStreaming(uint8_t* to, const uint8_t* from, size_t length) {
  size_t done = 0;
#if defined(__x86_64__)
  constexpr size_t kLineBytes = 64;
  done = std::min<size_t>(-reinterpret_cast<uintptr_t>(to) % kLineBytes, length);
  std::memcpy(to, from, done);
  for (; length - done >= kLineBytes; done += kLineBytes) {
    const auto* source = reinterpret_cast<const __m128i*>(from + done);
    auto* target = reinterpret_cast<__m128i*>(to + done);
    // As a loop this is a third slower wherever the linker lets it cross a cache line.
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) _mm_stream_si128(target + part, _mm_loadu_si128(source + part));
  }
  // Such stores are unordered, and the frame that tells of them must not pass them.
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, length - done);
}

inline uint8_t* Locate(const Mapping& mapping, uint64_t offset, uint64_t length) {
  if (offset > mapping.size() || length > mapping.size() - offset) {
    throw std::out_of_range("the range is outside the peer's pool");
  }
  return mapping.data() + offset;
}

// `streams` says whether the whole transfer is too long for the cache.
inline void CopyChunk(uint8_t* to, const uint8_t* from, size_t length, bool streams) {
  if (length == 0) return;
  if (streams) return CopyStreaming(to, from, length);
  std::memcpy(to, from, length);
}

inline void ReadMapping(const Mapping& from, uint64_t offset, uint8_t* into, size_t length, bool streams) {
  CopyChunk(into, Locate(from, offset, length), length, streams);
}

inline void WriteMapping(const Mapping& to, uint64_t offset, const uint8_t* from, size_t length, bool streams) {
  constexpr size_t kFaultAroundBytes = 64 * 1024;
  uint8_t* target = Locate(to, offset, length);
  // A read fault maps the pages around it too, and writable, where a write fault maps one. So the first write to a pool
  // takes a sixteenth of the faults if it reads ahead.
  const volatile uint8_t* ahead = target;
  for (size_t at = 0; at + kFaultAroundBytes <= length; at += kFaultAroundBytes) (void)ahead[at];
  CopyChunk(target, from, length, streams);
}

inline uint64_t* LocateWord(const Mapping& mapping, uint64_t offset) {
  uint8_t* word = Locate(mapping, offset, sizeof(uint64_t));
  if (offset % sizeof(uint64_t) != 0) throw std::out_of_range("the address is not a multiple of 8");
  return reinterpret_cast<uint64_t*>(word);
}

// Both return the word's old value.
inline uint64_t FetchAdd(const Mapping& mapping, uint64_t offset, uint64_t addend) {
  return __atomic_fetch_add(LocateWord(mapping, offset), addend, __ATOMIC_SEQ_CST);
}

inline uint64_t CompareSwap(const Mapping& mapping, uint64_t offset, uint64_t expected, uint64_t next) {
  __atomic_compare_exchange_n(LocateWord(mapping, offset), &expected, next, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  return expected;
}

}  // namespace rdma_rpc
