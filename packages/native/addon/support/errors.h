#pragma once

#include <napi.h>

#include "core/support/os-error.h"

namespace rdma_rpc {

// An Error like Node's own: the message "mmap: ENOMEM", with `code`, `errno` (negative) and `syscall`.
// TypeScript knows what was being done, and adds the cause and the remedy.
Napi::Error ToJavaScript(Napi::Env env, const OsError& error);

}  // namespace rdma_rpc
