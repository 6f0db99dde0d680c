#pragma once

// The two ends of a ring in shared memory, as docs/protocol/shm.md lays it out. The peer can change any byte at any
// time, so each end keeps its own position, and reads every shared word once and checks it before use.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

namespace rdma_rpc::shm {

using SharedWord = std::atomic<uint32_t>;
static_assert(SharedWord::is_always_lock_free && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

constexpr uint32_t kRingBytes = 256 * 1024;
constexpr uint32_t kLineBytes = 64;
constexpr uint32_t kHeaderBytes = 8;
constexpr uint32_t kMaxRecordBytes = kRingBytes / 4;
constexpr uint32_t kMaxBatchBytes = kMaxRecordBytes - kHeaderBytes;
// In a record's header, beside the length: the next record is at the start of the ring.
constexpr uint32_t kWrapFlag = 1u << 31;

// What a sleeping end wants its doorbell rung for.
constexpr uint32_t kWakeForRecord = 1;
constexpr uint32_t kWakeForRoom = 2;

// Words lie 128 bytes apart, because processors fetch cache lines in pairs.
struct EndState {
  alignas(128) SharedWord consumed;
  alignas(128) SharedWord wake;
  // One more than the processor that the end last polled on. It seldom changes, and is only a hint.
  SharedWord core;
};

// Index 0 is the listener's end, and the ring that it writes.
struct SharedArea {
  EndState ends[2];
  alignas(4096) uint8_t rings[2][kRingBytes];
};

// A position counts bytes since the start, skipped ones included, modulo 2^32.
constexpr uint32_t OffsetOf(uint32_t position) { return position % kRingBytes; }
constexpr uint32_t RecordBytes(uint32_t length) { return (kHeaderBytes + length + kLineBytes - 1) & -kLineBytes; }
constexpr uint32_t NextLap(uint32_t position) { return position - OffsetOf(position) + kRingBytes; }

inline SharedWord& HeaderAt(uint8_t* ring, uint32_t position) {
  return *reinterpret_cast<SharedWord*>(ring + OffsetOf(position));
}

// The reader watches the header at the writer's position, so a small batch reaches it in one cache line. That header
// is always zero, and its line always the writer's.
class RingWriter {
 public:
  RingWriter(uint8_t* ring, const SharedWord& consumed) : ring_(ring), shared_consumed_(&consumed) {}

  // The offsets between which the next batch may be written. `limit` is below `start` when the ring is full.
  uint32_t start() const { return OffsetOf(position_) + kHeaderBytes; }
  uint32_t limit() const {
    return OffsetOf(position_) + std::min({FreeBytes(), kRingBytes - OffsetOf(position_), kMaxRecordBytes});
  }
  bool corrupt() const { return corrupt_; }

  // Changes nothing that the window depends on, except to widen it.
  bool HasRoom(uint32_t length) {
    RefreshConsumed();
    const uint32_t skipped = FitsBeforeEnd(length) ? 0 : NextLap(position_) - position_;
    return skipped + RecordBytes(length) <= FreeBytes();
  }

  // Moves the window to where `length` bytes fit, if they do.
  bool MakeRoom(uint32_t length) {
    if (!HasRoom(length)) return false;
    if (!FitsBeforeEnd(length)) Advance(kWrapFlag, NextLap(position_));
    return true;
  }

  void Publish(uint32_t length) {
    const uint32_t next = position_ + RecordBytes(length);
    if (ShouldWrapEarly(length, next)) {
      Advance(length | kWrapFlag, NextLap(position_));
    } else {
      Advance(length, next);
    }
    ClaimLines(std::min(RecordBytes(length), kClaimedBytes));
  }

 private:
  // A ring whose reader keeps up uses only this much, which stays in the cache and leaves the other pages untouched.
  static constexpr uint32_t kHotBytes = 16 * 1024;
  static constexpr uint32_t kClaimedBytes = 4 * kLineBytes;

  uint32_t FreeBytes() const { return consumed_ + kRingBytes - position_ - kLineBytes; }
  bool FitsBeforeEnd(uint32_t length) const { return OffsetOf(position_) + RecordBytes(length) <= kRingBytes; }

  bool ShouldWrapEarly(uint32_t length, uint32_t next) {
    if (next / kHotBytes == position_ / kHotBytes || length > kHotBytes / 4) return false;
    RefreshConsumed();
    return consumed_ == position_;
  }

  // Takes the cache lines that a record like the last will write from the reader's core now, while nobody waits.
  // Otherwise its header would queue behind them, and the reader would meanwhile take that line back.
  void ClaimLines(uint32_t bytes) {
    for (uint32_t ahead = kLineBytes; ahead <= std::min(bytes, FreeBytes()); ahead += kLineBytes) {
      HeaderAt(ring_, position_ + ahead).store(0, std::memory_order_relaxed);
    }
  }

  void RefreshConsumed() {
    const uint32_t claimed = shared_consumed_->load();
    if (claimed - consumed_ > position_ - consumed_ || claimed % kLineBytes != 0) {
      corrupt_ = true;
    } else {
      consumed_ = claimed;
    }
  }

  void Advance(uint32_t header, uint32_t next) {
    HeaderAt(ring_, next).store(0, std::memory_order_relaxed);
    // Sequentially consistent, as is the load of the wake word that follows: one end or the other must see a change.
    HeaderAt(ring_, position_).store(header);
    position_ = next;
  }

  uint8_t* ring_;
  const SharedWord* shared_consumed_;
  uint32_t position_ = 0;
  uint32_t consumed_ = 0;
  bool corrupt_ = false;
};

class RingReader {
 public:
  RingReader(uint8_t* ring, SharedWord& consumed) : ring_(ring), shared_consumed_(&consumed) {}

  bool HasRecord() const { return HeaderAt(ring_, position_).load() != 0; }
  bool corrupt() const { return corrupt_; }
  uint32_t position() const { return position_; }

  struct Record {
    // Of its batch, within the ring.
    uint32_t offset, length;
    uint32_t next_position;
  };

  std::optional<Record> Peek() {
    const uint32_t header = HeaderAt(ring_, position_).load();
    if (header == 0) return std::nullopt;
    const uint32_t length = header & ~kWrapFlag;
    const uint32_t offset = OffsetOf(position_);
    if (length > kMaxBatchBytes || offset + RecordBytes(length) > kRingBytes || (length == 0 && offset == 0)) {
      corrupt_ = true;
      return std::nullopt;
    }
    const uint32_t next = (header & kWrapFlag) != 0 ? NextLap(position_) : position_ + RecordBytes(length);
    return Record{offset + kHeaderBytes, length, next};
  }

  void Pass(const Record& record) { position_ = record.next_position; }

  // Appends the next record's batch to the `filled` bytes of `into`, unless they would then exceed `capacity`. Returns
  // whether it took a record. Decoders get a copy because they cannot survive bytes that change while they read:
  // V8, for one, measures a UTF-8 string before it decodes it.
  bool Take(uint8_t* into, uint32_t& filled, uint32_t capacity) {
    const std::optional<Record> record = Peek();
    if (!record || filled + record->length > capacity) return false;
    std::memcpy(into + filled, ring_ + record->offset, record->length);
    filled += record->length;
    Pass(*record);
    return true;
  }

  // Gives the writer back the room of all that was taken.
  void Release() { shared_consumed_->store(position_); }

 private:
  uint8_t* ring_;
  SharedWord* shared_consumed_;
  uint32_t position_ = 0;
  bool corrupt_ = false;
};

}  // namespace rdma_rpc::shm
