#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>

namespace rdma_rpc {

// A failed system call or verb. Each binding turns it into its language's own kind of error.
struct OsError : std::runtime_error {
  explicit OsError(const char* call, int number = errno, const std::string& detail = "")
      : std::runtime_error(detail), call(call), number(number == 0 ? EIO : number) {}

  const char* call;
  int number;
};

// Passes on the result of a call that fails with a negative number and errno.
template <typename Result>
Result CheckSystem(const char* call, Result result) {
  if (result < 0) throw OsError(call);
  return result;
}

}  // namespace rdma_rpc
