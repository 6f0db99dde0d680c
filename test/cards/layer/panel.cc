// What the layer and a test tell each other, through files in the folder RDMA_RPC_CARD_PANEL. panel.js is the other
// end.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "card.h"

namespace card {
namespace {

// One for each process, in a file named after its id.
struct Panel {
  std::atomic<int32_t> objects;
  // Counts down with each call of `failing_verb`. The call that takes it to zero fails.
  std::atomic<int32_t> countdown;
  std::atomic<uint64_t> locked_bytes;
  char failing_verb[48];
  // Of all registrations so far.
  std::atomic<int32_t> access_flags;
  std::atomic<int32_t> rnr_timer;
};

int OpenInFolder(const std::string& name, int flags) {
  const char* folder = getenv("RDMA_RPC_CARD_PANEL");
  return folder == nullptr ? -1 : open((folder + ("/" + name)).c_str(), flags | O_CREAT | O_CLOEXEC, 0666);
}

Panel* MapPanel() {
  const int fd = OpenInFolder(std::to_string(getpid()), O_RDWR);
  if (fd == -1) return new Panel{};
  void* mapped = ftruncate(fd, sizeof(Panel)) == 0
                     ? mmap(nullptr, sizeof(Panel), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                     : MAP_FAILED;
  if (mapped == MAP_FAILED) abort();
  close(fd);
  return static_cast<Panel*>(mapped);
}

Panel& panel() {
  static Panel* const mapped = MapPanel();
  return *mapped;
}

uint64_t WholePages(uint64_t bytes) { return (bytes + 4095) / 4096 * 4096; }

thread_local int depth = 0;

}  // namespace

bool Breaks(bool is_broken, const char* rule, const char* detail) {
  if (!is_broken) return false;
  const int fd = OpenInFolder("violations", O_WRONLY | O_APPEND);
  dprintf(fd == -1 ? STDERR_FILENO : fd, "%s: %s\n", rule, detail);
  if (fd != -1) close(fd);
  return true;
}

Call::Call(const char* verb) {
  Panel& shared = panel();
  fails_ = depth++ == 0 && shared.countdown > 0 && strcmp(verb, shared.failing_verb) == 0 && --shared.countdown == 0;
  if (fails_) errno = ENOMEM;
}

Call::~Call() { depth--; }

void CountObjects(int change) { panel().objects += change; }

void NoteAccess(int access) { panel().access_flags |= access; }

void NoteRnrTimer(int code) { panel().rnr_timer = code; }

bool Pin(uint64_t bytes) {
  if ((panel().locked_bytes += WholePages(bytes)) <= profile().locked_bytes) return true;
  Unpin(bytes);
  errno = ENOMEM;
  return false;
}

void Unpin(uint64_t bytes) { panel().locked_bytes -= WholePages(bytes); }

}  // namespace card
