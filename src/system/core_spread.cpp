#include "system/core_spread.hpp"

#include <sched.h>

#include <algorithm>
#include <new>

#include "system/placement.hpp"

namespace sluice::detail {

core_spread::core_spread(std::size_t members) : cores_(members) {
  for (std::size_t i = 0; i < members; ++i) leave(i);
}

int core_spread::settle(std::size_t member) noexcept {
  leave(member);
  int core = sched_getcpu();
  if (core != no_core && is_taken(core)) core = move_to_free_core();
  cores_[member].store(core, std::memory_order_relaxed);
  return core;
}

void core_spread::leave(std::size_t member) noexcept {
  cores_[member].store(no_core, std::memory_order_relaxed);
}

bool core_spread::is_taken(int core) const noexcept {
  return std::ranges::any_of(cores_, [core](const std::atomic<int>& each) {
    return each.load(std::memory_order_relaxed) == core;
  });
}

int core_spread::move_to_free_core() const noexcept try {
  const core_set allowed = allowed_cores();
  core_set free = allowed;
  std::erase_if(free, [this](unsigned each) { return is_taken(static_cast<int>(each)); });
  if (free.empty()) return sched_getcpu();
  confine_this_thread(free);
  const int core = sched_getcpu();
  confine_this_thread(allowed);
  return core;
} catch (const std::bad_alloc&) {
  return no_core;
}

}  // namespace sluice::detail
