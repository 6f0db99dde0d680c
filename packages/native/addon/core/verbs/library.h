#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "core/support/os-error.h"

namespace rdma_rpc::verbs {

// Never closed: providers register themselves with it for the life of the process.
class SharedObject {
 public:
  explicit SharedObject(const char* name);

  // Null if there is no such symbol.
  void* Find(const char* name) const;
  void* Require(const char* name) const;

 private:
  void* handle_;
};

// Before Linux 5.12, a fork can separate a card from the rings of its queues. Returns whether libibverbs now prevents
// that, by calling madvise on the memory that it pins.
bool GuardAgainstFork(const SharedObject& ibverbs);

// The functions that rdma-core exports. The verbs of the data path are inline in its header, and call straight into
// the provider.
struct Library {
  const SharedObject ibverbs{"libibverbs.so.1"};
  const SharedObject rdmacm{"librdmacm.so.1"};
  const bool guards_against_fork = GuardAgainstFork(ibverbs);

  // The header declares this one with an older, shorter structure.
  using QueryPort = int (*)(ibv_context*, uint8_t, ibv_port_attr*);
  const QueryPort query_port = reinterpret_cast<QueryPort>(ibverbs.Require("ibv_query_port"));

#define IMPORT(object, symbol, name) \
  decltype(&symbol) name = reinterpret_cast<decltype(&symbol)>(object.Require(#symbol))
#define IBV(name) IMPORT(ibverbs, ibv_##name, name)
#define RDMA(name) IMPORT(rdmacm, rdma_##name, name)
  IBV(get_device_list);
  IBV(free_device_list);
  IBV(get_device_guid);
  IBV(query_device);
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
#undef IBV
#undef IMPORT
};

// Loads rdma-core on first use, once for the process. Throws ENOENT where it is missing.
const Library& library();

// Verbs report a failure as -1 with errno, as an errno, or as a negated one, depending on the verb and the provider.
inline void Check(const char* verb, int result) {
  if (result != 0) throw OsError(verb, result == -1 ? errno : result < 0 ? -result : result);
}

template <typename T>
T* Check(const char* verb, T* result) {
  if (result == nullptr) throw OsError(verb, errno);
  return result;
}

// Throws EMFILE or ENFILE at the limit on open files, which the loader and libibverbs pass off as something missing.
void CheckDescriptorsRemain(const char* verb);

// Events are read on the event loop, which must never wait for one.
void MakeNonBlocking(int fd);

}  // namespace rdma_rpc::verbs
