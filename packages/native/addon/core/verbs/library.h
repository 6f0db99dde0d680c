#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "core/support/os-error.h"

namespace rdma_rpc::verbs {

// The one seam: every call into rdma-core goes through this table, the inline functions of its headers included.
struct Library {
  ibv_device** (*get_device_list)(int*);
  decltype(&ibv_free_device_list) free_device_list;
  decltype(&ibv_get_device_guid) get_device_guid;
  decltype(&ibv_query_device) query_device;
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*);
  decltype(&ibv_query_gid) query_gid;
  decltype(&ibv_get_async_event) get_async_event;
  decltype(&ibv_ack_async_event) ack_async_event;
  decltype(&ibv_alloc_pd) alloc_pd;
  decltype(&ibv_dealloc_pd) dealloc_pd;
  ibv_mr* (*reg_mr)(ibv_pd*, void*, size_t, int);
  decltype(&ibv_dereg_mr) dereg_mr;
  decltype(&ibv_alloc_mw) alloc_mw;
  decltype(&ibv_dealloc_mw) dealloc_mw;
  decltype(&ibv_create_comp_channel) create_comp_channel;
  decltype(&ibv_destroy_comp_channel) destroy_comp_channel;
  decltype(&ibv_create_cq) create_cq;
  decltype(&ibv_destroy_cq) destroy_cq;
  decltype(&ibv_get_cq_event) get_cq_event;
  decltype(&ibv_ack_cq_events) ack_cq_events;
  decltype(&ibv_req_notify_cq) req_notify_cq;
  decltype(&ibv_poll_cq) poll_cq;
  decltype(&ibv_wc_status_str) wc_status_str;
  decltype(&ibv_create_srq) create_srq;
  decltype(&ibv_modify_srq) modify_srq;
  decltype(&ibv_destroy_srq) destroy_srq;
  decltype(&ibv_post_srq_recv) post_srq_recv;
  decltype(&ibv_modify_qp) modify_qp;
  decltype(&ibv_post_send) post_send;
  decltype(&ibv_post_recv) post_recv;

  decltype(&rdma_get_devices) get_devices;
  decltype(&rdma_free_devices) free_devices;
  decltype(&rdma_create_event_channel) create_event_channel;
  decltype(&rdma_destroy_event_channel) destroy_event_channel;
  decltype(&rdma_get_cm_event) get_cm_event;
  decltype(&rdma_ack_cm_event) ack_cm_event;
  decltype(&rdma_event_str) event_str;
  decltype(&rdma_create_id) create_id;
  decltype(&rdma_destroy_id) destroy_id;
  decltype(&rdma_set_option) set_option;
  decltype(&rdma_bind_addr) bind_addr;
  decltype(&rdma_listen) listen;
  decltype(&rdma_resolve_addr) resolve_addr;
  decltype(&rdma_resolve_route) resolve_route;
  decltype(&rdma_create_qp) create_qp;
  decltype(&rdma_destroy_qp) destroy_qp;
  decltype(&rdma_connect) connect;
  decltype(&rdma_accept) accept;
  decltype(&rdma_reject) reject;
  decltype(&rdma_disconnect) disconnect;

  // Whether libibverbs calls madvise on what it pins, as it must where the kernel does not copy pinned pages in a fork.
  bool guards_against_fork;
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
