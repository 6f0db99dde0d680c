#pragma once

#include <napi.h>

#include <cerrno>

namespace rdma_rpc {

// An Error like Node's own: the message "mmap: ENOMEM", with `code`, `errno` (negative) and `syscall`.
// TypeScript knows what was being done, and adds the cause and the remedy.
Napi::Error SystemError(Napi::Env env, const char* syscall, int error = errno);

// Passes on the result of a call that fails with a negative number and errno.
template <typename Result>
Result CheckSystem(Napi::Env env, const char* syscall, Result result) {
  if (result < 0) throw SystemError(env, syscall);
  return result;
}

}  // namespace rdma_rpc
