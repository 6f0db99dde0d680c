#pragma once

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <vector>

// Ends the program if a step that is not under test fails.
#define MUST(condition) ((condition) ? void() : (perror(#condition), exit(1)))

struct Shape {
  int completions = 16;
  uint32_t depth = 8;
  uint32_t inline_bytes = 0;
  uint8_t reads = 1;
  uint8_t rnr_retries = 0;
};

// One end of a connection, written in plain verbs.
struct End {
  static constexpr int kAllAccess =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

  rdma_cm_id* id = nullptr;
  ibv_pd* pd = nullptr;
  ibv_cq* cq = nullptr;
  ibv_mr* region = nullptr;
  std::vector<char> memory = std::vector<char>(256 * 1024);
  ibv_sge entries[2]{};

  bool CreateQueues(const Shape& shape) {
    MUST(pd = ibv_alloc_pd(id->verbs));
    MUST(region = Register(4096, kAllAccess));
    cq = ibv_create_cq(id->verbs, shape.completions, nullptr, nullptr, 0);
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = cq;
    attributes.qp_type = IBV_QPT_RC;
    attributes.cap = {shape.depth, shape.depth, 2, 2, shape.inline_bytes};
    return cq != nullptr && rdma_create_qp(id, pd, &attributes) == 0;
  }

  // The parentheses avoid the header's macro, which calls another function.
  ibv_mr* Register(size_t length, int access) { return (ibv_reg_mr)(pd, memory.data(), length, access); }

  ibv_sge* Entries(uint32_t length) {
    entries[0] = entries[1] = {reinterpret_cast<uintptr_t>(memory.data()), length, region->lkey};
    return entries;
  }

  ibv_send_wr Request(ibv_wr_opcode opcode, const End& peer, uint32_t length = 8) {
    ibv_send_wr request{};
    request.opcode = opcode;
    request.send_flags = IBV_SEND_SIGNALED;
    request.sg_list = Entries(length);
    request.num_sge = 1;
    const auto address = reinterpret_cast<uintptr_t>(peer.memory.data());
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
      request.wr.atomic = {address, 1, 0, peer.region->rkey};
    else
      request.wr.rdma = {address, peer.region->rkey};
    return request;
  }

  int Post(ibv_send_wr request) {
    ibv_send_wr* refused;
    return ibv_post_send(id->qp, &request, &refused);
  }

  int Receive(int entry_count = 1) {
    ibv_recv_wr request{1, nullptr, Entries(1024), entry_count};
    ibv_recv_wr* refused;
    return ibv_post_recv(id->qp, &request, &refused);
  }

  ibv_wc Await() {
    ibv_wc completion;
    while (ibv_poll_cq(cq, 1, &completion) == 0) usleep(200);
    return completion;
  }

  // Returns whether it was posted and succeeded.
  bool Run(ibv_send_wr request) { return Post(request) == 0 && Await().status == IBV_WC_SUCCESS; }
};

inline sockaddr_in TestAddress() {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  MUST(inet_pton(AF_INET, getenv("RDMA_RPC_TEST_HOST"), &address.sin_addr) == 1);
  return address;
}

// Both ends of a connection, in one thread. The program's exit frees them.
struct Pair {
  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_cm_id* listener = nullptr;
  End client, server;

  // Returns false if the client's queues or its request are refused.
  bool Connect(const Shape& shape = {}) {
    sockaddr_in address = TestAddress();
    MUST(rdma_create_id(channel, &listener, nullptr, RDMA_PS_TCP) == 0);
    MUST(rdma_bind_addr(listener, reinterpret_cast<sockaddr*>(&address)) == 0 && rdma_listen(listener, 1) == 0);
    MUST(rdma_create_id(channel, &client.id, nullptr, RDMA_PS_TCP) == 0);
    MUST(rdma_resolve_addr(client.id, nullptr, rdma_get_local_addr(listener), 60'000) == 0);
    Await(RDMA_CM_EVENT_ADDR_RESOLVED);
    MUST(rdma_resolve_route(client.id, 60'000) == 0);
    Await(RDMA_CM_EVENT_ROUTE_RESOLVED);
    rdma_conn_param parameters{};
    parameters.initiator_depth = parameters.responder_resources = shape.reads;
    parameters.retry_count = 7;
    parameters.rnr_retry_count = shape.rnr_retries;
    if (!client.CreateQueues(shape) || rdma_connect(client.id, &parameters) != 0) return false;
    server.id = Await(RDMA_CM_EVENT_CONNECT_REQUEST);
    MUST(server.CreateQueues(shape) && rdma_accept(server.id, &parameters) == 0);
    Await(RDMA_CM_EVENT_ESTABLISHED);
    Await(RDMA_CM_EVENT_ESTABLISHED);
    return true;
  }

  rdma_cm_id* Await(rdma_cm_event_type type) {
    rdma_cm_event* event;
    MUST(rdma_get_cm_event(channel, &event) == 0 && event->event == type);
    rdma_cm_id* id = event->id;
    rdma_ack_cm_event(event);
    return id;
  }
};
