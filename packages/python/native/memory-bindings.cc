// Mappings, one-sided operations on them, and the rings of the shm link.

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <mutex>
#include <unordered_set>

#include "binding.h"
#include "core/memory/one-sided.h"
#include "core/shm/ring-pair.h"

namespace rdma_rpc::python {
namespace {

using namespace shm;
using SharedMapping = std::shared_ptr<Mapping>;

// A fork leaves mappings out, but Python's child goes on with arrays that point into them. It gets private pages in
// their place: copies on write of the memfd, or zeros where there is none.
class ForkedMappings {
 public:
  static SharedMapping Track(SharedMapping mapping) {
    static const int registered = pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); }, ReplaceInChild);
    if (registered != 0) throw OsError("pthread_atfork", registered);
    const SharedMapping tracked(mapping.get(), [mapping](Mapping* unused) {
      const std::lock_guard lock(mutex_);
      open_.erase(unused);
    });
    const std::lock_guard lock(mutex_);
    open_.insert(mapping.get());
    return tracked;
  }

 private:
  static void ReplaceInChild() {
    for (Mapping* mapping : open_) {
      const int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE | (mapping->fd() < 0 ? MAP_ANONYMOUS : 0);
      mmap(mapping->data(), mapping->range()->length, PROT_READ | PROT_WRITE, flags, mapping->fd(), 0);
      mapping->CloseDescriptor();
    }
    open_.clear();
    mutex_.unlock();
  }

  static inline std::mutex mutex_;
  // Leaked, because a daemon thread may still run while the process's statics are destroyed.
  static inline auto& open_ = *new std::unordered_set<Mapping*>;
};

SharedMapping CreateMapping(size_t size, bool is_shared) {
  return ForkedMappings::Track(is_shared ? Mapping::Create(size, {}) : Mapping::CreatePrivate(size));
}

SharedMapping AdoptMapping(int fd, size_t size) {
  UniqueFd copy(CheckSystem("fcntl", fcntl(fd, F_DUPFD_CLOEXEC, 0)));
  return ForkedMappings::Track(Mapping::Adopt(std::move(copy), size));
}

uint64_t MappingAddress(const SharedMapping& mapping) { return reinterpret_cast<uintptr_t>(mapping->data()); }

int MappingFd(const SharedMapping& mapping) { return mapping->fd(); }

// A chunk is copied in less time than it would take to get the GIL back from a busy thread.
void Read(const SharedMapping& from, uint64_t offset, WritableBytes into, bool streams) {
  ReadMapping(*from, offset, into.data, into.size, streams);
}

void Write(const SharedMapping& to, uint64_t offset, Bytes from, bool streams) {
  WriteMapping(*to, offset, from.data, from.size, streams);
}

uint64_t Atomic(const SharedMapping& mapping, uint64_t offset, uint64_t operand, std::optional<uint64_t> swap) {
  return swap ? CompareSwap(*mapping, offset, operand, *swap) : FetchAdd(*mapping, offset, operand);
}

struct Rings : RingPair {
  Rings(SharedMapping memory, bool is_listener, int socket)
      : RingPair(std::move(memory), is_listener), socket(socket) {}

  void WakePeer(uint32_t reason) {
    // A full socket wakes the peer anyway, and a closed one is noticed by its reader.
    const char doorbell = 0;
    if (ShouldWakePeer(reason)) send(socket, &doorbell, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  const int socket;
};
using SharedRings = std::shared_ptr<Rings>;

SharedRings OpenRings(const SharedMapping& memory, bool is_listener, int socket) {
  if (memory->size() < sizeof(SharedArea)) throw std::invalid_argument("the mapping is too small for the rings");
  memory->CloseDescriptor();
  return std::make_shared<Rings>(memory, is_listener, socket);
}

bool Send(const SharedRings& rings, Bytes batch) {
  if (batch.size == 0 || batch.size > kMaxBatchBytes) throw std::invalid_argument("the batch fits no record");
  RingWriter& writer = rings->writer();
  const uint32_t start = writer.start();
  const bool has_room = writer.MakeRoom(batch.size);
  if (has_room) {
    std::memcpy(rings->outgoing() + writer.start(), batch.data, batch.size);
    writer.Publish(batch.size);
  }
  // Even without room: the peer must pass the record that skips to the ring's start.
  if (has_room || writer.start() != start) rings->WakePeer(kWakeForRecord);
  return has_room;
}

int Take(const SharedRings& rings, WritableBytes inbox) {
  if (inbox.size < kMaxBatchBytes) throw std::invalid_argument("the inbox is smaller than a batch");
  if (rings->corrupt()) return -1;
  if (!rings->reader().HasRecord()) return 0;
  const uint32_t filled = rings->Take(inbox.data, std::min<size_t>(inbox.size, kRingBytes));
  rings->WakePeer(kWakeForRoom);
  return rings->corrupt() && filled == 0 ? -1 : filled;
}

bool HasRoom(const SharedRings& rings, uint32_t length) { return rings->writer().HasRoom(length); }
void Arm(const SharedRings& rings, bool wants_room) { rings->Arm(wants_room); }
void Disarm(const SharedRings& rings) { rings->Disarm(); }
bool SharesCore(const SharedRings& rings) { return rings->SharesCore(sched_getcpu()); }

}  // namespace

PyMethodDef* MemoryFunctions() {
  static PyMethodDef functions[] = {
      Export<CreateMapping>("create_mapping"),
      Export<AdoptMapping>("adopt_mapping"),
      Export<MappingAddress>("mapping_address"),
      Export<MappingFd>("mapping_fd"),
      Export<Read>("mapping_read"),
      Export<Write>("mapping_write"),
      Export<Atomic>("mapping_atomic"),
      Export<OpenRings>("open_rings"),
      Export<Send>("rings_send"),
      Export<Take>("rings_take"),
      Export<HasRoom>("rings_have_room"),
      Export<Arm>("rings_arm"),
      Export<Disarm>("rings_disarm"),
      Export<SharesCore>("rings_share_core"),
      {},
  };
  return functions;
}

}  // namespace rdma_rpc::python
