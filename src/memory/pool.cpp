#include "memory/pool.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "system/process.hpp"

namespace sluice::detail {
namespace {

// Pinned memory takes 0.3 ms a MiB to make, on the thread of whichever job asks first.
std::size_t growth_step(memory_kind kind, std::size_t budget_bytes, std::size_t granularity) {
  const std::size_t most = std::size_t{kind == memory_kind::pinned ? 8U : 32U} << 20;
  return round_up(std::clamp<std::size_t>(budget_bytes / 16, 1, most), granularity);
}

}  // namespace

pool::pool(driver& driver, memory_kind kind, std::size_t budget_bytes, upstream_allocator upstream)
    : driver_(driver),
      kind_(kind),
      budget_bytes_(budget_bytes),
      step_bytes_(growth_step(kind, budget_bytes, driver.traits().granularity)),
      upstream_(std::move(upstream)) {}

pool::~pool() { trim(); }

status pool::take(std::size_t bytes, std::byte*& memory) {
  std::unique_lock lock(mutex_);
  if (take_recent(bytes, memory)) return status::ok;
  const std::size_t least = round_up(bytes, driver_.traits().granularity);
  const std::size_t growth = is_small(bytes) ? step_bytes_ : least;
  // A block keeps its whole segment from being trimmed, so it avoids one far larger than itself.
  const std::size_t largest_segment = is_small(bytes) ? SIZE_MAX : 2 * std::max(least, step_bytes_);
  for (;;) {
    if (take_cached(bytes, largest_segment, memory)) return status::ok;
    if (!is_small(bytes) || bytes > unclaimed_growth_bytes_) break;
    // Were each of a burst of threads to add a segment, the pool would hold a step for each.
    unclaimed_growth_bytes_ -= bytes;
    const std::uint32_t seen = small_growths_.load(std::memory_order_relaxed);
    lock.unlock();
    while (small_growths_.load(std::memory_order_relaxed) == seen) futex_wait(small_growths_, seen);
    lock.lock();
  }
  const auto excess = [&] {
    const std::size_t total = saturating_sum(held_bytes_ + growing_bytes_, growth);
    return total - std::min(total, budget_bytes_);
  };
  if (const std::size_t over = excess(); over > 0) {
    lock.unlock();
    trim(over);
    lock.lock();
    if (excess() > 0 && take_cached(bytes, SIZE_MAX, memory)) return status::ok;
  }
  growing_bytes_ += growth;
  if (is_small(bytes)) unclaimed_growth_bytes_ += growth - bytes;
  lock.unlock();

  segment made;
  const status result = grow(growth, least, made);

  lock.lock();
  growing_bytes_ -= growth;
  if (is_small(bytes)) {
    unclaimed_growth_bytes_ = 0;
    small_growths_.fetch_add(1, std::memory_order_relaxed);
    futex_wake(small_growths_, all_threads);
  }
  if (result == status::out_of_memory && take_cached(bytes, SIZE_MAX, memory)) return status::ok;
  if (result != status::ok) return result;
  try {
    arena_for(bytes).add(made, bytes);
  } catch (const std::bad_alloc&) {
    lock.unlock();
    release(made);
    throw;
  }
  held_bytes_ += made.bytes;
  ++growths_;
  count_taken(bytes);
  memory = made.memory;
  return status::ok;
}

void pool::give(std::byte* memory, std::size_t bytes) noexcept {
  const std::lock_guard lock(mutex_);
  live_bytes_ -= bytes;
  if (!is_small(bytes)) return large_.give(memory, bytes);
  if (recent_count_ == recent_.size()) return_recent_to_arena();
  recent_[recent_count_++] = {memory, bytes};
}

void pool::trim(std::size_t wanted) noexcept {
  std::unique_lock lock(mutex_);
  // Other threads may grow the pool meanwhile, so this must have an end.
  for (std::size_t left = std::min(wanted, held_bytes_); left != 0;) {
    return_recent_to_arena();
    segment unused = large_.largest_unused();
    if (unused.bytes == 0) unused = small_.largest_unused();
    if (!remove_if_idle(unused)) return;
    left -= std::min(left, unused.bytes);
    lock.unlock();
    release(unused);
    lock.lock();
  }
}

std::vector<segment> pool::unused_segments() {
  const std::lock_guard lock(mutex_);
  return_recent_to_arena();
  std::vector<segment> found;
  large_.list_unused(found);
  small_.list_unused(found);
  return found;
}

void pool::release_if_idle(const segment& seen) {
  {
    const std::lock_guard lock(mutex_);
    if (!remove_if_idle(seen)) return;
  }
  release(seen);
}

bool pool::release_stalls() const {
  // The caller's allocator may well end in cudaFree.
  if (upstream_.allocate) return true;
  const driver_traits& traits = driver_.traits();
  return kind_ == memory_kind::device ? traits.device_release_stalls : traits.pinned_release_stalls;
}

pool_statistics pool::statistics() const {
  const std::lock_guard lock(mutex_);
  return {.budget_bytes = budget_bytes_,
          .live_bytes = live_bytes_,
          .cached_bytes = held_bytes_ - live_bytes_,
          .peak_live_bytes = peak_live_bytes_,
          .growths = growths_};
}

status pool::grow(std::size_t bytes, std::size_t least_bytes, segment& made) {
  made.bytes = bytes;
  const status result = make(made);
  if (result != status::out_of_memory) return result;
  trim();
  made.bytes = least_bytes;
  return make(made);
}

status pool::make(segment& wanted) {
  const bound_thread bound(driver_);
  void* memory = nullptr;
  status result = status::ok;
  if (upstream_.allocate) {
    try {
      memory = upstream_.allocate(wanted.bytes);
    } catch (...) {
      memory = nullptr;
    }
    if (memory == nullptr) result = status::out_of_memory;
    if (reinterpret_cast<std::uintptr_t>(memory) % block_alignment != 0) {
      release({static_cast<std::byte*>(memory), wanted.bytes});
      return misaligned_upstream;
    }
  } else {
    result = driver_.allocate(kind_, wanted.bytes, memory);
  }
  wanted.memory = static_cast<std::byte*>(memory);
  return result;
}

void pool::release(const segment& unused) {
  const bound_thread bound(driver_);
  if (!upstream_.allocate) {
    // If a second try fails too, the driver takes the segment back when the process ends.
    if (driver_.release(kind_, unused.memory, unused.bytes) != status::ok) {
      driver_.release(kind_, unused.memory, unused.bytes);
    }
    return;
  }
  try {
    if (const driver_call call; call.is_allowed())
      upstream_.deallocate(unused.memory, unused.bytes);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the segment is the allocator's again anyway.
  }
}

// It prefers the block that the thread had last, which is in its core's cache (real.chain).
bool pool::take_recent(std::size_t bytes, std::byte*& memory) {
  thread_local std::array<std::byte*, 2> last_of_kind{};
  std::byte*& last = last_of_kind[kind_ == memory_kind::pinned ? 1 : 0];
  std::span<std::byte>* found = nullptr;
  for (std::span<std::byte>& each : std::span(recent_).first(recent_count_)) {
    if (each.size() == bytes && (found == nullptr || found->data() != last)) found = &each;
  }
  if (found == nullptr) return false;
  memory = last = std::exchange(*found, recent_[--recent_count_]).data();
  count_taken(bytes);
  return true;
}

void pool::return_recent_to_arena() {
  for (const auto each : std::span(recent_).first(std::exchange(recent_count_, 0))) {
    small_.give(each.data(), each.size());
  }
}

bool pool::take_cached(std::size_t bytes, std::size_t largest_segment, std::byte*& memory) {
  return_recent_to_arena();
  memory = arena_for(bytes).take(bytes, largest_segment);
  if (memory != nullptr) count_taken(bytes);
  return memory != nullptr;
}

bool pool::remove_if_idle(const segment& seen) {
  if (!large_.remove_if_idle(seen) && !small_.remove_if_idle(seen)) return false;
  held_bytes_ -= seen.bytes;
  return true;
}

void pool::count_taken(std::size_t bytes) {
  live_bytes_ += bytes;
  peak_live_bytes_ = std::max(peak_live_bytes_, live_bytes_);
}

}  // namespace sluice::detail
