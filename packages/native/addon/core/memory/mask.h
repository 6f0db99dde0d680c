#pragma once

#include <cerrno>
#include <climits>
#include <cstdint>

#include "core/support/os-error.h"

namespace rdma_rpc {

// A set of processors or nodes, as the kernel takes it.
template <uint32_t kBits>
struct Mask {
  static constexpr uint32_t kWordBits = sizeof(unsigned long) * CHAR_BIT;
  // For `maxnode`: the kernel reads one bit fewer than it is told.
  static constexpr unsigned long kMaxNode = kBits + 1UL;

  void Add(uint32_t bit, const char* syscall) {
    if (bit >= kBits) throw OsError(syscall, EINVAL);
    words[bit / kWordBits] |= 1UL << (bit % kWordBits);
  }

  unsigned long words[kBits / kWordBits] = {};
};

// The most that Linux can be built for.
using ProcessorMask = Mask<8192>;
using NodeMask = Mask<1024>;

}  // namespace rdma_rpc
