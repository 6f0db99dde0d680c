#pragma once

// A preloaded library that stands between a program and rdma-core. The device below still does all the work: the
// layer only lowers its limits to those of a card, and reports what a card would punish.

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>

// Macros that would rename the definitions here.
#undef ibv_query_port
#undef ibv_reg_mr

#define EXPORT extern "C" __attribute__((visibility("default")))
// rdma-core's own function of that name.
#define REAL(name)                                                                 \
  ([] {                                                                            \
    static const auto real = reinterpret_cast<decltype(&name)>(card::Find(#name)); \
    return real;                                                                   \
  }())

namespace card {

void* Find(const char* name);

// Read from RDMA_RPC_CARD. profiles.js says what each field means.
struct Profile {
  ibv_transport_type transport;
  bool has_rc, advertises_windows, has_windows, has_atomics, discards_completions, reports_message_bytes;
  bool binds_windows, has_shared_receives, clamps_inline, reuses_keys, is_port_up, ignores_inline, copies_on_fork;
  std::string post_errors, limited_device;
  uint64_t vendor_id, inline_bytes, reads, queue_depth, completions, region_bytes, message_bytes, locked_bytes;

  bool is_iwarp() const { return transport == IBV_TRANSPORT_IWARP; }
};
const Profile& profile();
// The same, except that `limited_device` keeps the limits on windows and messages to the device of that name.
const Profile& profile(const ibv_context* context);

// Returns `is_broken`, having reported the rule if it is.
bool Breaks(bool is_broken, const char* rule, const char* detail);

// One call into rdma-core, which a test may have asked to fail. The calls that rdma-core makes to itself never do.
class Call {
 public:
  explicit Call(const char* verb);
  ~Call();
  // With errno set to ENOMEM.
  bool fails() const { return fails_; }

 private:
  bool fails_;
};

// Counts an object that is created (+1) or destroyed (-1), so that a test can see leaks.
void CountObjects(int change);
// Notes the flags of a registration, so that a test can see them.
void NoteAccess(int access);
// Notes the RNR timer that a queue pair is given, so that a test can see it.
void NoteRnrTimer(int code);
// Charges memory to the locked-memory limit. Returns false, with errno set, if it does not fit.
bool Pin(uint64_t bytes);
void Unpin(uint64_t bytes);

template <typename Field>
void Lower(Field& field, uint64_t limit) {
  if (static_cast<uint64_t>(field) > limit) field = static_cast<Field>(limit);
}

inline int Fail(int number) {
  errno = number;
  return -1;
}

template <typename T>
T* Refuse(int number) {
  errno = number;
  return nullptr;
}

template <typename T>
T* Counted(T* created) {
  if (created != nullptr) CountObjects(1);
  return created;
}

// For the result of a verb that destroys an object.
inline int Destroyed(int result, const char* detail) {
  if (!Breaks(result == EBUSY, "destroy-order", detail)) CountObjects(-1);
  return result;
}

// A request keeps its slot until a completion for it, or for a later one, has been polled.
struct Slot {
  uint64_t id;
  bool is_signalled;
  ibv_sge memory;
  // Of the source of a SEND that is not inline, which a card may read at any time until it completes.
  bool has_digest;
  size_t digest;
  // The device below carries it out, and the layer reports it as a failed bind.
  bool fails = false;
};

struct QueuePair {
  ibv_qp_cap capacity;
  ibv_cq* send_cq;
  ibv_cq* recv_cq;
  ibv_srq* srq;
  bool signals_all;
  bool awaits_first_message = false;
  uint32_t unsignalled = 0;
  std::deque<Slot> sends{}, receives{};
};

struct SharedReceiveQueue {
  uint32_t depth;
  std::deque<Slot> receives{};
};

struct CompletionQueue {
  uint64_t entries;
  uint64_t promised = 0;
  // How many of its queue pairs use each. Every receive of such a queue may complete here.
  std::unordered_map<const ibv_srq*, int> sharers{};
};

// Queue pair numbers and keys are unique within a device only.
using Key = std::pair<const ibv_context*, uint32_t>;
struct KeyHash {
  size_t operator()(const Key& key) const { return reinterpret_cast<uintptr_t>(key.first) ^ key.second; }
};

struct State {
  std::mutex mutex;
  // The provider's own. A process under the layer has devices of one provider.
  ibv_context_ops provider{};
  bool guards_against_fork = false;
  std::unordered_map<Key, QueuePair, KeyHash> queue_pairs;
  std::unordered_map<Key, int, KeyHash> access_by_lkey;
  std::unordered_map<const ibv_cq*, CompletionQueue> completion_queues;
  std::unordered_map<const ibv_srq*, SharedReceiveQueue> shared_receive_queues;
  std::unordered_set<const ibv_mw*> bound_windows;
};
State& state();

// The verbs that are inline in the header, and reach the provider through the context.
int PostSend(ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** refused);
int PostReceive(ibv_qp* qp, ibv_recv_wr* chain, ibv_recv_wr** refused);
int PostSharedReceive(ibv_srq* srq, ibv_recv_wr* chain, ibv_recv_wr** refused);
int Poll(ibv_cq* cq, int most, ibv_wc* into);
int Arm(ibv_cq* cq, int solicited_only);
ibv_mw* AllocateWindow(ibv_pd* pd, ibv_mw_type type);
int DeallocateWindow(ibv_mw* window);

}  // namespace card
