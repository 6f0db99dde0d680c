// Commits the offence that its argument names, and prints whether it got away with it. The addon cannot play this
// part, because it refuses most of these itself.
#include <map>
#include <string>

#include "pair.h"

namespace {

using Offence = bool (*)(Pair& pair, End& client, End& server);

ibv_send_wr Bind(ibv_mw* window, ibv_mr* region, uint64_t length) {
  ibv_send_wr request{};
  request.opcode = IBV_WR_BIND_MW;
  request.send_flags = IBV_SEND_SIGNALED;
  request.bind_mw = {window,
                     ibv_inc_rkey(window->rkey),
                     {region, reinterpret_cast<uintptr_t>(region->addr), length, IBV_ACCESS_REMOTE_READ}};
  return request;
}

// A WRITE that has reached the peer has left rxe's send queue, polled or not.
bool WriteAndWatch(End& client, End& server, unsigned flags) {
  const char mark = ++client.memory[0];
  ibv_send_wr request = client.Request(IBV_WR_RDMA_WRITE, server);
  request.send_flags = flags;
  if (client.Post(request) != 0) return false;
  while (*static_cast<volatile char*>(server.memory.data()) != mark) usleep(200);
  return true;
}

bool WriteMany(End& client, End& server, int count, unsigned flags) {
  while (count-- > 0) {
    if (!WriteAndWatch(client, server, flags)) return false;
  }
  return true;
}

#define OFFENCE(name) \
  name, []([[maybe_unused]] Pair & pair, [[maybe_unused]] End & client, [[maybe_unused]] End & server) -> bool

// clang-format off
const std::map<std::string, Offence> kOnAConnection = {
  {OFFENCE("nothing") {
    return server.Receive() == 0 && client.Run(client.Request(IBV_WR_SEND, server)) &&
           server.Await().status == IBV_WC_SUCCESS && server.Run(server.Request(IBV_WR_RDMA_READ, client));
  }},
  {OFFENCE("never-poll") { return WriteMany(client, server, 9, IBV_SEND_SIGNALED); }},
  {OFFENCE("never-signal") { return WriteMany(client, server, 5, 0); }},
  {OFFENCE("overfill-receives") {
    for (int count = 0; count < 8; count++) MUST(client.Receive() == 0);
    return client.Receive() == 0;
  }},
  {OFFENCE("reuse-send-buffer") {
    MUST(server.Receive() == 0 && client.Post(client.Request(IBV_WR_SEND, server)) == 0);
    server.Await();
    client.memory[0]++;
    return client.Await().status == IBV_WC_SUCCESS;
  }},
  {OFFENCE("inline-unasked") {
    ibv_send_wr request = client.Request(IBV_WR_RDMA_WRITE, server);
    request.send_flags |= IBV_SEND_INLINE;
    return client.Run(request);
  }},
  {OFFENCE("scatter-read") {
    ibv_send_wr request = client.Request(IBV_WR_RDMA_READ, server);
    request.num_sge = 2;
    return client.Run(request);
  }},
  {OFFENCE("scatter-receive") { return client.Receive(2) == 0; }},
  {OFFENCE("immediate-data") { return server.Receive() == 0 && client.Run(client.Request(IBV_WR_SEND_WITH_IMM, server)); }},
  {OFFENCE("send-with-invalidate") { return server.Receive() == 0 && client.Post(client.Request(IBV_WR_SEND_WITH_INV, server)) == 0; }},
  {OFFENCE("shared-receive-queue") {
    ibv_srq_init_attr attributes{nullptr, {8, 1, 0}};
    return ibv_create_srq(client.pd, &attributes) != nullptr;
  }},
  {OFFENCE("resize-cq") { return ibv_resize_cq(client.cq, 32) == 0; }},
  {OFFENCE("trust-window-flag") {
    ibv_device_attr device;
    MUST(ibv_query_device(client.id->verbs, &device) == 0 && (device.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B));
    return ibv_alloc_mw(client.pd, IBV_MW_TYPE_2) != nullptr;
  }},
  {OFFENCE("assume-windows") { return client.Register(4096, IBV_ACCESS_MW_BIND) != nullptr; }},
  {OFFENCE("bind-too-much") {
    return client.Post(Bind(ibv_alloc_mw(client.pd, IBV_MW_TYPE_2), client.region, (uint64_t{1} << 31) + 1)) == 0;
  }},
  {OFFENCE("destroy-under-window") {
    MUST(client.Run(Bind(ibv_alloc_mw(client.pd, IBV_MW_TYPE_2), client.Register(4096, IBV_ACCESS_MW_BIND), 8)));
    rdma_destroy_qp(client.id);
    return true;
  }},
  {OFFENCE("assume-atomics") { return client.Run(client.Request(IBV_WR_ATOMIC_FETCH_AND_ADD, server)); }},
  {OFFENCE("large-region") { return client.Register(client.memory.size(), 0) != nullptr; }},
  {OFFENCE("large-message") { return client.Run(client.Request(IBV_WR_RDMA_WRITE, server, 4096)); }},
  {OFFENCE("deregister-early") { return client.Receive() == 0 && ibv_dereg_mr(client.region) == 0; }},
  {OFFENCE("poll-after-destroy") {
    // The second request is behind the first, so by its completion the first's receive has completed too.
    MUST(server.Receive() == 0 && client.Run(client.Request(IBV_WR_SEND, server)) && client.Run(client.Request(IBV_WR_RDMA_READ, server)));
    rdma_destroy_qp(server.id);
    ibv_wc completion;
    return ibv_poll_cq(server.cq, 1, &completion) == 1;
  }},
  {OFFENCE("trust-failed-completion") {
    MUST(client.Receive() == 0 && rdma_disconnect(client.id) == 0);
    return client.Await().byte_len == 0;
  }},
  {OFFENCE("read-into-local-memory") {
    client.region = client.Register(4096, IBV_ACCESS_LOCAL_WRITE);
    return client.Run(client.Request(IBV_WR_RDMA_READ, server));
  }},
  {OFFENCE("server-sends-first") { return client.Receive() == 0 && server.Run(server.Request(IBV_WR_SEND, client)); }},
  {OFFENCE("share-tcp-port") {
    return bind(socket(AF_INET, SOCK_STREAM, 0), rdma_get_local_addr(pair.listener), sizeof(sockaddr_in)) == 0;
  }},
  {OFFENCE("register-twice") {
    return client.Register(client.memory.size(), 0) != nullptr && client.Register(client.memory.size(), 0) != nullptr;
  }},
  {OFFENCE("expect-positive-error") { return client.Receive(3) > 0; }},
  {OFFENCE("repost-whole-chain") {
    ibv_recv_wr second{2, nullptr, client.Entries(8), 3}, first{1, &second, client.Entries(8), 1}, *refused = nullptr;
    MUST(ibv_post_recv(client.id->qp, &first, &refused) != 0);
    return refused == &first;
  }},
};

const std::map<std::string, Offence> kInSettingUp = {
  {OFFENCE("assume-inline-size") { return pair.Connect({.inline_bytes = 128}); }},
  {OFFENCE("large-cq") { return pair.Connect({.completions = 4096}); }},
  {OFFENCE("deep-queue") { return pair.Connect({.completions = 64, .depth = 32}); }},
  {OFFENCE("many-reads") { return pair.Connect({.reads = 32}); }},
  {OFFENCE("small-cq") { return pair.Connect({.completions = 15}); }},
  {OFFENCE("forget-rings") { return pair.Connect({.completions = 4096, .depth = 2048}); }},
  {OFFENCE("assume-rc") { return pair.Connect(); }},
  {OFFENCE("send-before-receive") {
    MUST(pair.Connect({.rnr_retries = 7}) && client.Post(client.Request(IBV_WR_SEND, server)) == 0);
    // Nothing tells the receiver that a SEND has come too early, so leave it ample time to.
    ibv_wc completion;
    for (int turn = 0; turn < 500; turn++, usleep(2000)) {
      if (ibv_poll_cq(client.cq, 1, &completion) == 1) return false;
    }
    return server.Receive() == 0 && client.Await().status == IBV_WC_SUCCESS;
  }},
};
// clang-format on

}  // namespace

int main(int, char** arguments) {
  const std::string name = arguments[1];
  Pair pair;
  const bool needs_connection = kOnAConnection.contains(name);
  if (needs_connection) MUST(pair.Connect());
  const Offence offence = (needs_connection ? kOnAConnection : kInSettingUp).at(name);
  puts(offence(pair, pair.client, pair.server) ? "worked" : "failed");
}
