#pragma once

// The queue pair of one connection, with its completion queue and its registered buffers.

#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <unordered_map>

#include "binding.h"

namespace rdma_rpc::python {

template <auto destroy>
struct Destroy {
  void operator()(auto* object) const { destroy(object); }
};

template <typename T, auto destroy>
using Owned = std::unique_ptr<T, Destroy<destroy>>;

template <typename T>
T* Created(T* object, const char* call) {
  if (object == nullptr) ThrowErrno(call);
  return object;
}

// Providers report a failure as errno, as its negative, or as -1 with errno set.
inline void Check(int result, const char* call) {
  if (result != 0) ThrowErrno(call, result == -1 ? errno : std::abs(result));
}

inline void SetNonBlocking(int fd) { Check(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK), "fcntl"); }

// Pages of our own, which a forked child does not inherit: a copy on write would part them from the card.
class Pages {
 public:
  explicit Pages(size_t size)
      : data_(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)), size_(size) {
    if (data_ == MAP_FAILED) ThrowErrno("mmap");
    madvise(data_, size_, MADV_DONTFORK);
  }
  Pages(const Pages&) = delete;
  ~Pages() { munmap(data_, size_); }
  uint8_t* data() const { return static_cast<uint8_t*>(data_); }
  size_t size() const { return size_; }

 private:
  void* const data_;
  const size_t size_;
};

// Memory of Python's that the card may reach. The buffer keeps it alive, and in its place.
struct Registered {
  Buffer memory;
  Owned<ibv_mr, ibv_dereg_mr> region;
};

class Queues {
 public:
  // Each direction has `slots` buffers of `slot_bytes`. All receives are posted.
  Queues(rdma_cm_id* id, uint32_t slots, uint32_t slot_bytes)
      : slots_(slots),
        slot_bytes_(slot_bytes),
        pages_(size_t{2} * slots * slot_bytes),
        domain_(Created(ibv_alloc_pd(id->verbs), "ibv_alloc_pd")),
        region_(Created(ibv_reg_mr(domain_.get(), pages_.data(), pages_.size(), IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr")),
        channel_(Created(ibv_create_comp_channel(id->verbs), "ibv_create_comp_channel")),
        completions_(Created(ibv_create_cq(id->verbs, 2 * slots + 1, nullptr, channel_.get(), 0), "ibv_create_cq")) {
    SetNonBlocking(channel_->fd);
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = completions_.get();
    // The further slot is for the one READ.
    attributes.cap = {slots + 1, slots, 1, 1, 0};
    attributes.qp_type = IBV_QPT_RC;
    Check(rdma_create_qp(id, domain_.get(), &attributes), "rdma_create_qp");
    pair_.reset(id);
    for (uint32_t slot = 0; slot < slots; ++slot) PostReceive(slot);
  }

  int fd() const { return channel_->fd; }
  uint32_t free_sends() const { return slots_ - static_cast<uint32_t>(posted_ - completed_); }

  // One SEND in each half of the ring is signalled, so a full ring always has a completion on its way.
  void Send(const Buffer& batch, bool must_signal) {
    if (free_sends() == 0 || batch.size() > slot_bytes_) Throw(PyExc_ValueError, "The batch fits no free buffer.");
    ibv_sge piece = Slot(slots_ + posted_ % slots_, batch.size());
    std::memcpy(reinterpret_cast<void*>(piece.addr), batch.data(), batch.size());
    ibv_send_wr request{}, *failed;
    request.wr_id = kSendBit | (posted_ + 1);
    request.sg_list = &piece;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    if (must_signal || (posted_ + 1) % (slots_ / 2) == 0) request.send_flags = IBV_SEND_SIGNALED;
    Check(ibv_post_send(pair_->qp, &request, &failed), "ibv_post_send");
    ++posted_;
  }

  // Copies the next batch out, reposts its buffer and returns its length. -1 if none has arrived.
  long Take(const Buffer& inbox) {
    if (inbox.size() < slot_bytes_) Throw(PyExc_ValueError, "The inbox is smaller than a buffer.");
    for (ibv_wc completion;;) {
      const int count = ibv_poll_cq(completions_.get(), 1, &completion);
      if (count == 0) return -1;
      if (count < 0) ThrowErrno("ibv_poll_cq", EIO);
      if (completion.status != IBV_WC_SUCCESS) Throw(PyExc_ConnectionError, ibv_wc_status_str(completion.status));
      if (completion.wr_id == kRead) {
        sink_.reset();
        continue;
      }
      if ((completion.wr_id & kSendBit) != 0) {
        completed_ = completion.wr_id & ~kSendBit;
        continue;
      }
      const uint32_t length = std::min(completion.byte_len, slot_bytes_);
      std::memcpy(inbox.data(), pages_.data() + completion.wr_id * slot_bytes_, length);
      PostReceive(completion.wr_id);
      return length;
    }
  }

  // Lets the peer read the memory. The domain is this connection's own, so the key opens it to nobody else.
  const ibv_mr& Grant(PyObject* memory) {
    auto granted = Register(memory, PyBUF_SIMPLE, IBV_ACCESS_REMOTE_READ);
    const ibv_mr& region = *granted->region;
    grants_[region.rkey] = std::move(granted);
    return region;
  }

  void EndGrant(uint32_t rkey) { grants_.erase(rkey); }

  bool is_reading() const { return sink_ != nullptr; }

  // Fills `memory` from the peer's. The sink stays registered until the READ completes or the queue pair is gone.
  void Read(uint32_t rkey, uint64_t address, PyObject* memory) {
    if (is_reading()) Throw(PyExc_ValueError, "A read is under way.");
    // iWARP delivers the answer as a write.
    const bool is_iwarp = pair_->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
    auto sink = Register(memory, PyBUF_WRITABLE, IBV_ACCESS_LOCAL_WRITE | (is_iwarp ? IBV_ACCESS_REMOTE_WRITE : 0));
    ibv_sge piece{reinterpret_cast<uintptr_t>(sink->memory.data()), static_cast<uint32_t>(sink->memory.size()),
                  sink->region->lkey};
    ibv_send_wr request{}, *failed;
    request.wr_id = kRead;
    request.sg_list = &piece;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_READ;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.rdma = {address, rkey};
    Check(ibv_post_send(pair_->qp, &request, &failed), "ibv_post_send");
    sink_ = std::move(sink);
  }

  void Arm() { Check(ibv_req_notify_cq(completions_.get(), 0), "ibv_req_notify_cq"); }

  // At once, since destroying a completion queue blocks while any of its events is unacknowledged.
  void Acknowledge() {
    ibv_cq* queue;
    void* context;
    while (ibv_get_cq_event(channel_.get(), &queue, &context) == 0) ibv_ack_cq_events(queue, 1);
  }

 private:
  static constexpr uint64_t kSendBit = uint64_t{1} << 63;
  static constexpr uint64_t kRead = uint64_t{1} << 62;

  std::unique_ptr<Registered> Register(PyObject* memory, int flags, unsigned access) {
    auto registered = std::make_unique<Registered>();
    Buffer& buffer = registered->memory;
    if (PyObject_GetBuffer(memory, &buffer, flags) != 0) throw Raised();
    registered->region.reset(Created(ibv_reg_mr(domain_.get(), buffer.data(), buffer.size(), access), "ibv_reg_mr"));
    return registered;
  }

  ibv_sge Slot(size_t slot, uint32_t length) const {
    return {reinterpret_cast<uintptr_t>(pages_.data() + slot * slot_bytes_), length, region_->lkey};
  }

  void PostReceive(uint64_t slot) {
    ibv_sge piece = Slot(slot, slot_bytes_);
    ibv_recv_wr request{slot, nullptr, &piece, 1}, *failed;
    Check(ibv_post_recv(pair_->qp, &request, &failed), "ibv_post_recv");
  }

  const uint32_t slots_;
  const uint32_t slot_bytes_;
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
  // Destroyed from the last to the first: the queue pair before anything that the card reaches through it.
  const Pages pages_;
  const Owned<ibv_pd, ibv_dealloc_pd> domain_;
  const Owned<ibv_mr, ibv_dereg_mr> region_;
  const Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  const Owned<ibv_cq, ibv_destroy_cq> completions_;
  std::unordered_map<uint32_t, std::unique_ptr<Registered>> grants_;
  std::unique_ptr<Registered> sink_;
  Owned<rdma_cm_id, rdma_destroy_qp> pair_;
};

}  // namespace rdma_rpc::python
