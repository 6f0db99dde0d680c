#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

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
    for (int part = 0; part < 4; ++part) _mm_stream_si128(target + part, _mm_loadu_si128(source + part));
  }
  // Such stores are unordered, and the frame that tells of them must not pass them.
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, length - done);
}

}  // namespace rdma_rpc
