#include "core/memory/mapping.h"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>

#include "core/memory/mask.h"
#include "core/support/os-error.h"

namespace rdma_rpc {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

struct stat StatusOf(const UniqueFd& fd) {
  struct stat status;
  CheckSystem("fstat", fstat(fd.get(), &status));
  return status;
}

// A file of huge pages has their size as its block size, and can be sized and unmapped only in whole ones.
size_t WholePages(size_t size, const struct stat& status) {
  const size_t page = std::max<size_t>(status.st_blksize, sysconf(_SC_PAGESIZE));
  return (size + page - 1) / page * page;
}

std::shared_ptr<Mapping> Map(UniqueFd fd, size_t size, size_t length) {
  void* start = mmap(nullptr, length, kReadWrite, fd ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd.get(), 0);
  if (start == MAP_FAILED) throw OsError("mmap");
  auto range = std::make_shared<AddressRange>(start, length);
  // A child process does not need memory that peers and cards write to, and forks faster without it.
  CheckSystem("madvise", madvise(start, length, MADV_DONTFORK));
  return std::make_shared<Mapping>(std::move(fd), size, std::move(range));
}

std::shared_ptr<Mapping> CreateSealed(size_t size, unsigned flags) {
  UniqueFd fd(CheckSystem("memfd_create", memfd_create("rdma-rpc", MFD_CLOEXEC | MFD_ALLOW_SEALING | flags)));
  const size_t length = WholePages(size, StatusOf(fd));
  CheckSystem("ftruncate", ftruncate(fd.get(), length));
  CheckSystem("fcntl", fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL));
  return Map(std::move(fd), size, length);
}

std::shared_ptr<Mapping> CreateHuge(size_t size) {
  try {
    // mmap reserves every page, so a shortage shows here and not as a SIGBUS later.
    return CreateSealed(size, MFD_HUGETLB);
  } catch (const OsError&) {
    std::shared_ptr<Mapping> mapping = CreateSealed(size, 0);
    madvise(mapping->data(), mapping->range()->length, MADV_HUGEPAGE);
    return mapping;
  }
}

// A preference, since a strict binding ends in SIGBUS or the OOM killer once the node is full. The policy belongs to
// the file, so it also holds for pages that a peer touches first.
void PreferNode(const AddressRange& range, int node) {
  NodeMask nodes;
  nodes.Add(node, "mbind");
  if (syscall(SYS_mbind, range.start, range.length, MPOL_PREFERRED, nodes.words, NodeMask::kMaxNode, 0U) == 0) return;
  const bool only_node = errno == ENOSYS && node == 0;
  if (!only_node) throw OsError("mbind");
}

// Unmapping locks the address space, and so stops every other thread that maps or unmaps, until all its pages are
// gone. Dropping most of them beforehand, in steps, keeps that short.
void DropPagesInSteps(const AddressRange& range) {
  constexpr size_t kStepBytes = 8 << 20;
  for (size_t offset = 0; range.length - offset > kStepBytes; offset += kStepBytes) {
    madvise(static_cast<uint8_t*>(range.start) + offset, kStepBytes, MADV_DONTNEED);
  }
}

}  // namespace

AddressRange::~AddressRange() {
  if (!mapped_for_ever) munmap(start, length);
}

std::shared_ptr<Mapping> Mapping::Create(size_t size, Options options) {
  std::shared_ptr<Mapping> mapping = options.huge_pages ? CreateHuge(size) : CreateSealed(size, 0);
  if (options.numa_node >= 0) PreferNode(*mapping->range(), options.numa_node);
  return mapping;
}

std::shared_ptr<Mapping> Mapping::CreatePrivate(size_t size) { return Map(UniqueFd(), size, size); }

std::shared_ptr<Mapping> Mapping::Adopt(UniqueFd fd, size_t size) {
  // The seal first: only then does the size stay what fstat says.
  const int seals = fcntl(fd.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
    throw std::invalid_argument("the descriptor is not a memfd that is sealed against shrinking");
  }
  const struct stat status = StatusOf(fd);
  if (static_cast<size_t>(status.st_size) < size) throw std::invalid_argument("the memfd is smaller than announced");
  return Map(std::move(fd), size, WholePages(size, status));
}

Mapping::~Mapping() {
  DropPagesInSteps(*range_);
  if (range_.use_count() == 1 && !range_->mapped_for_ever) return;
  const size_t length = range_->length;
  // In two steps, because a MAP_FIXED that strict overcommit refuses leaves a hole. This way the old pages stay.
  void* zeros = mmap(nullptr, length, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (zeros == MAP_FAILED) return;
  madvise(zeros, length, MADV_DONTFORK);
  if (mremap(zeros, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, range_->start) == MAP_FAILED) munmap(zeros, length);
}

}  // namespace rdma_rpc
