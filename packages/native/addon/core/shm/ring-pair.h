#pragma once

#include <memory>

#include "core/memory/mapping.h"
#include "core/shm/ring.h"

namespace rdma_rpc::shm {

// One end of a link's two rings, with the words through which the ends sleep and wake each other.
class RingPair {
 public:
  // `memory` holds at least a SharedArea.
  RingPair(std::shared_ptr<Mapping> memory, bool is_listener)
      : memory_(std::move(memory)),
        own_(area().ends[!is_listener]),
        peer_(area().ends[is_listener]),
        outgoing_(area().rings[!is_listener]),
        writer_(outgoing_, peer_.consumed),
        reader_(area().rings[is_listener], own_.consumed) {}

  RingWriter& writer() { return writer_; }
  RingReader& reader() { return reader_; }
  uint8_t* outgoing() const { return outgoing_; }
  bool corrupt() const { return reader_.corrupt() || writer_.corrupt(); }

  // Copies the next batch to `inbox`, which holds at least kMaxBatchBytes, and then further ones while all fit in
  // `joined_bytes`. Returns their length.
  uint32_t Take(uint8_t* inbox, uint32_t joined_bytes) {
    const uint32_t began = reader_.position();
    uint32_t filled = 0;
    // A peer that keeps writing cannot keep this loop going for more than a lap.
    while (filled < joined_bytes && reader_.position() - began < kRingBytes) {
      if (!reader_.Take(inbox, filled, filled == 0 ? kMaxBatchBytes : joined_bytes)) break;
    }
    reader_.Release();
    return filled;
  }

  // Returns true, once, if the peer sleeps and waits for `reason`. The caller must then ring the doorbell.
  bool ShouldWakePeer(uint32_t reason) { return (peer_.wake.load() & reason) != 0 && peer_.wake.exchange(0) != 0; }

  void Arm(bool wants_room) { own_.wake.store(kWakeForRecord | (wants_room ? kWakeForRoom : 0)); }
  void Disarm() { own_.wake.store(0, std::memory_order_relaxed); }

  // Tells the peer which core this thread is on, and returns whether the peer is awake on the same one.
  bool SharesCore(int core) {
    const uint32_t word = core + 1;
    if (own_.core.load() != word) own_.core.store(word);
    return word != 0 && peer_.core.load() == word && peer_.wake.load() == 0;
  }

 private:
  SharedArea& area() const { return *reinterpret_cast<SharedArea*>(memory_->data()); }

  const std::shared_ptr<Mapping> memory_;
  EndState& own_;
  EndState& peer_;
  uint8_t* const outgoing_;
  RingWriter writer_;
  RingReader reader_;
};

}  // namespace rdma_rpc::shm
