#include "system/process.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <thread>

#include "system/clock.hpp"

namespace sluice::detail {
namespace {

using namespace std::chrono_literals;

// A call may be waiting for a kernel that never ends.
constexpr duration longest_call = 2s;

// The flag and the counts are sequentially consistent: either a call sees the flag, or
// mark_driver_unloading() sees the call.
std::atomic<bool> unloading{false};

// Several, so that threads seldom share a cache line.
struct alignas(64) call_count {
  std::atomic<int> calls{0};
};
std::array<call_count, 64> call_counts;

std::atomic<int>& own_call_count() {
  static std::atomic<std::size_t> threads{0};
  thread_local call_count* own = nullptr;
  if (own == nullptr) [[unlikely]] {
    own = &call_counts[threads.fetch_add(1, std::memory_order_relaxed) % call_counts.size()];
  }
  return own->calls;
}

void note_fork() {
  fork_count.fetch_add(1, std::memory_order_relaxed);
  for (call_count& each : call_counts) each.calls.store(0, std::memory_order_relaxed);
}

}  // namespace

std::atomic<unsigned> fork_count{0};

fork_guard::fork_guard() : forks_(fork_count.load(std::memory_order_relaxed)) {
  [[maybe_unused]] static const int watching = pthread_atfork(nullptr, nullptr, note_fork);
}

[[gnu::hot]] bool driver_is_unloading() noexcept { return unloading.load(); }

void mark_driver_unloading() noexcept {
  unloading.store(true);
  const instant limit = clock::now() + longest_call;
  const auto is_busy = [](const call_count& each) { return each.calls.load() > 0; };
  while (std::ranges::any_of(call_counts, is_busy) && clock::now() < limit) {
    std::this_thread::sleep_for(100us);
  }
}

[[gnu::hot]] driver_call::driver_call() noexcept : count_(own_call_count()) { count_.fetch_add(1); }

}  // namespace sluice::detail
