#pragma once

#include <napi.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>

namespace rdma_rpc {

inline double ToDouble(Napi::Value value) { return value.As<Napi::Number>().DoubleValue(); }

// Throws for a number that T cannot hold, where a cast would wrap it.
template <typename T>
T To(Napi::Value value) {
  const double number = ToDouble(value);
  const double most = std::min<double>(std::numeric_limits<T>::max(), 9007199254740991.0);
  if (!(number >= 0 && number <= most) || number != static_cast<double>(static_cast<T>(number))) {
    throw Napi::RangeError::New(value.Env(),
                                "Expected a whole number from 0 to " + std::to_string(static_cast<T>(most)) + ".");
  }
  return static_cast<T>(number);
}

// Modulo 2 ** 64, so that adding a negative number subtracts.
inline uint64_t ToUint64(Napi::Value value) {
  bool lossless;
  return value.As<Napi::BigInt>().Uint64Value(&lossless);
}

}  // namespace rdma_rpc
