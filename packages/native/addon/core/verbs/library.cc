#include "availability.h"
#if RDMA_RPC_HAS_VERBS

#include <dlfcn.h>
#include <fcntl.h>

#include "core/support/unique-fd.h"
#include "library.h"

namespace rdma_rpc::verbs {
namespace {

// Never closed: providers register themselves with it for the life of the process.
class SharedObject {
 public:
  explicit SharedObject(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ != nullptr) return;
    const OsError missing("dlopen", ENOENT, dlerror());
    CheckDescriptorsRemain("dlopen");
    throw missing;
  }

  bool Has(const char* name) const { return dlsym(handle_, name) != nullptr; }

  template <typename Function>
  void Find(Function& function, const char* name) const {
    function = reinterpret_cast<Function>(dlsym(handle_, name));
    if (function == nullptr) throw OsError("dlsym", ENOENT, std::string("rdma-core lacks ") + name);
  }

 private:
  void* handle_;
};

// Before Linux 5.12, a fork can separate a card from the rings of its queues. Returns whether libibverbs now prevents
// it.
bool GuardAgainstFork(const SharedObject& ibverbs) {
  // IBV_FORK_UNNEEDED, which rdma-core lacks before version 35, as it does the function.
  constexpr int kUnneeded = 2;
  int (*call)();
  if (ibverbs.Has("ibv_is_fork_initialized")) {
    ibverbs.Find(call, "ibv_is_fork_initialized");
    if (call() == kUnneeded) return false;
  }
  ibverbs.Find(call, "ibv_fork_init");
  // It is too late only if another library of this process has already registered memory.
  return call() == 0;
}

Library Load() {
  Library table{};
  const SharedObject ibverbs("libibverbs.so.1");
  const SharedObject rdmacm("librdmacm.so.1");
  table.guards_against_fork = GuardAgainstFork(ibverbs);

#define IBV(name) ibverbs.Find(table.name, "ibv_" #name)
  IBV(get_device_list);
  IBV(free_device_list);
  IBV(get_device_guid);
  IBV(query_device);
  IBV(query_port);
  IBV(query_gid);
  IBV(get_async_event);
  IBV(ack_async_event);
  IBV(alloc_pd);
  IBV(dealloc_pd);
  IBV(reg_mr);
  IBV(dereg_mr);
  IBV(create_comp_channel);
  IBV(destroy_comp_channel);
  IBV(create_cq);
  IBV(destroy_cq);
  IBV(get_cq_event);
  IBV(ack_cq_events);
  IBV(create_srq);
  IBV(modify_srq);
  IBV(destroy_srq);
  IBV(modify_qp);
  IBV(wc_status_str);
#undef IBV

  // These are inline in the header, and call straight into the provider.
  table.alloc_mw = ibv_alloc_mw;
  table.dealloc_mw = ibv_dealloc_mw;
  table.req_notify_cq = ibv_req_notify_cq;
  table.poll_cq = ibv_poll_cq;
  table.post_send = ibv_post_send;
  table.post_recv = ibv_post_recv;
  table.post_srq_recv = ibv_post_srq_recv;

#define RDMA(name) rdmacm.Find(table.name, "rdma_" #name)
  RDMA(get_devices);
  RDMA(free_devices);
  RDMA(create_event_channel);
  RDMA(destroy_event_channel);
  RDMA(get_cm_event);
  RDMA(ack_cm_event);
  RDMA(event_str);
  RDMA(create_id);
  RDMA(destroy_id);
  RDMA(set_option);
  RDMA(bind_addr);
  RDMA(listen);
  RDMA(resolve_addr);
  RDMA(resolve_route);
  RDMA(create_qp);
  RDMA(destroy_qp);
  RDMA(connect);
  RDMA(accept);
  RDMA(reject);
  RDMA(disconnect);
#undef RDMA
  return table;
}

}  // namespace

const Library& library() {
  static const Library table = Load();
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
