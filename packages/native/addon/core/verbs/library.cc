#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include <dlfcn.h>
#include <fcntl.h>

#include "core/support/unique-fd.h"
#include "library.h"

namespace rdma_rpc::verbs {

SharedObject::SharedObject(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  const OsError missing("dlopen", ENOENT, dlerror());
  CheckDescriptorsRemain("dlopen");
  throw missing;
}

void* SharedObject::Find(const char* name) const { return dlsym(handle_, name); }

void* SharedObject::Require(const char* name) const {
  if (void* symbol = Find(name)) return symbol;
  throw OsError("dlsym", ENOENT, std::string("rdma-core lacks ") + name);
}

bool GuardAgainstFork(const SharedObject& ibverbs) {
  // IBV_FORK_UNNEEDED, which rdma-core lacks before version 35, as it does the function.
  constexpr int kUnneeded = 2;
  const auto fork_status = reinterpret_cast<int (*)()>(ibverbs.Find("ibv_is_fork_initialized"));
  if (fork_status != nullptr && fork_status() == kUnneeded) return false;
  // It is too late only if another library of this process has already registered memory.
  return reinterpret_cast<int (*)()>(ibverbs.Require("ibv_fork_init"))() == 0;
}

const Library& library() {
  static const Library table;
  return table;
}

void CheckDescriptorsRemain(const char* verb) {
  // Listing devices takes several at once.
  UniqueFd probes[4];
  for (UniqueFd& probe : probes) {
    probe.Reset(open("/dev/null", O_RDONLY | O_CLOEXEC));
    if (!probe && (errno == EMFILE || errno == ENFILE)) throw OsError(verb, errno);
  }
}

void MakeNonBlocking(int fd) { Check("fcntl", fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK)); }

}  // namespace rdma_rpc::verbs

#endif
