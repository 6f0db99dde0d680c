// The addon finds rdma-core with dlopen and dlsym, which preloading alone does not reach.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "card.h"

namespace {

void* Open(const char* name, int flags) {
  static const auto real = reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"));
  return real(name, flags);
}

}  // namespace

void* card::Find(const char* name) {
  // Its handle reaches libibverbs too, on which it depends.
  static void* const rdmacm = Open("librdmacm.so.1", RTLD_NOW);
  if (void* function = dlsym(rdmacm, name)) return function;
  fprintf(stderr, "card: rdma-core lacks %s\n", name);
  abort();
}

card::State& card::state() {
  // Leaked, because threads may still call verbs while the process exits.
  static auto& state = *new State;
  return state;
}

// This library depends on both, so its handle finds the verbs that it leaves alone as well.
EXPORT void* dlopen(const char* name, int flags) noexcept {
  if (name == nullptr || (strcmp(name, "libibverbs.so.1") != 0 && strcmp(name, "librdmacm.so.1") != 0)) {
    return Open(name, flags);
  }
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&Open), &self);
  return Open(self.dli_fname, flags);
}
