#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/support/unique-fd.h"

namespace rdma_rpc {

// Addresses that stay mapped for as long as a Mapping or an ArrayBuffer points at them.
struct AddressRange {
  AddressRange(void* start, size_t length) : start(start), length(length) {}
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;
  ~AddressRange();

  void* const start;
  const size_t length;
  // Buffers given to user code that the library has not detached itself. Any of them may have escaped.
  size_t attached_user_buffers = 0;
  // An escaped buffer may live on in another thread, whose use of it nobody can see the end of.
  bool mapped_for_ever = false;
};

// A shared mapping of a memfd whose size is sealed, so that no process can make an access fault.
// When its last owner lets go the memory is freed, and ArrayBuffers over it see private zero pages.
class Mapping {
 public:
  struct Options {
    // Reserved huge pages if there are enough, else transparent ones if the system allows them.
    bool huge_pages = false;
    // The node to take pages from while it has any, or -1.
    int numa_node = -1;
  };

  static std::shared_ptr<Mapping> Create(size_t size, Options options);
  // For memory that no other process maps. It costs no descriptor: fd() is -1.
  static std::shared_ptr<Mapping> CreatePrivate(size_t size);
  // For a descriptor from another process: it must be sealed against shrinking, and hold at least `size` bytes.
  static std::shared_ptr<Mapping> Adopt(UniqueFd fd, size_t size);

  Mapping(UniqueFd fd, size_t size, std::shared_ptr<AddressRange> range)
      : fd_(std::move(fd)), size_(size), range_(std::move(range)) {}
  ~Mapping();

  uint8_t* data() const { return static_cast<uint8_t*>(range_->start); }
  size_t size() const { return size_; }
  int fd() const { return fd_.get(); }
  // The memory stays mapped, and fd() becomes -1.
  void CloseDescriptor() { fd_.Reset(); }
  const std::shared_ptr<AddressRange>& range() const { return range_; }

 private:
  UniqueFd fd_;
  const size_t size_;
  const std::shared_ptr<AddressRange> range_;
};

}  // namespace rdma_rpc
