// Protection domains, regions and windows.
#include <algorithm>
#include <utility>

#include "card.h"

using namespace card;

namespace {

bool IsInUse(const ibv_mr& region) {
  const auto touches = [&](const Slot& slot) { return slot.memory.length > 0 && slot.memory.lkey == region.lkey; };
  const auto shares = [&](const auto& entry) {
    return entry.first->context == region.context && std::ranges::any_of(entry.second.receives, touches);
  };
  return std::ranges::any_of(state().shared_receive_queues, shares) ||
         std::ranges::any_of(state().queue_pairs, [&](const auto& entry) {
           const auto& [key, queue_pair] = entry;
           return key.first == region.context &&
                  (std::ranges::any_of(queue_pair.sends, touches) || std::ranges::any_of(queue_pair.receives, touches));
         });
}

// With `reusesKeys`, the next object shows the key of the last that was destroyed. The device below knows nothing of
// it, so the key opens nothing. Guarded by the state's mutex.
uint32_t freed_region_key = 0, freed_window_key = 0;

}  // namespace

EXPORT ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const Call call("ibv_alloc_pd");
  return call.fails() ? nullptr : Counted(REAL(ibv_alloc_pd)(context));
}

EXPORT int ibv_dealloc_pd(ibv_pd* pd) { return Destroyed(REAL(ibv_dealloc_pd)(pd), "a domain is still in use"); }

EXPORT ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, size_t length, int access) {
  const Call call("ibv_reg_mr");
  if (call.fails()) return nullptr;
  if (Breaks(length > profile().region_bytes, "region-size", "a region is larger than max_mr_size") ||
      Breaks((access & IBV_ACCESS_MW_BIND) && !profile(pd->context).has_windows, "no-windows",
             "a region asks for MW_BIND")) {
    return Refuse<ibv_mr>(EINVAL);
  }
  // In full, however much of it is registered already.
  if (!Pin(length)) return nullptr;
  ibv_mr* region = REAL(ibv_reg_mr)(pd, address, length, access);
  if (region == nullptr) {
    Unpin(length);
    return nullptr;
  }
  const std::lock_guard lock(state().mutex);
  state().access_by_lkey[{pd->context, region->lkey}] = access;
  NoteAccess(access);
  if (freed_region_key != 0) region->rkey = std::exchange(freed_region_key, 0);
  return Counted(region);
}

EXPORT int ibv_dereg_mr(ibv_mr* region) {
  const size_t length = region->length;
  {
    const std::lock_guard lock(state().mutex);
    Breaks(IsInUse(*region), "memory-in-use", "a region is deregistered under a request that has not completed");
    state().access_by_lkey.erase({region->context, region->lkey});
    if (profile().reuses_keys) freed_region_key = region->rkey;
  }
  const int result = REAL(ibv_dereg_mr)(region);
  // rxe answers EINVAL where cards answer EBUSY.
  if (Destroyed(result == EINVAL ? EBUSY : result, "a region still has a window bound to it") == 0) Unpin(length);
  return result;
}

ibv_mw* card::AllocateWindow(ibv_pd* pd, ibv_mw_type type) {
  const Call call("ibv_alloc_mw");
  if (call.fails()) return nullptr;
  // No violation: trying is the only way to know.
  if (!profile(pd->context).has_windows) return Refuse<ibv_mw>(EOPNOTSUPP);
  ibv_mw* window = state().provider.alloc_mw(pd, type);
  const std::lock_guard lock(state().mutex);
  if (window != nullptr && freed_window_key != 0) window->rkey = std::exchange(freed_window_key, 0);
  return Counted(window);
}

int card::DeallocateWindow(ibv_mw* window) {
  // Only that of a window that has been bound, so that the probe for windows leaves none behind.
  if (const std::lock_guard lock(state().mutex); profile().reuses_keys && state().bound_windows.erase(window) > 0) {
    freed_window_key = window->rkey - 1;
  }
  return Destroyed(state().provider.dealloc_mw(window), "a window is still in use");
}
