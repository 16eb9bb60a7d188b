#include "dropin/page_filler.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

namespace sluice::dropin {
namespace {

// What one page table or one huge page covers, so that no two threads work on the same.
constexpr std::uintptr_t step = std::uintptr_t{2} << 20;
// So that a step has ended before any thread writes there.
constexpr std::uintptr_t lead = 8 * step;

// MADV_HUGEPAGE would be faster still, but it splits the mapping, and mremap() then refuses it.
void populate(std::uintptr_t begin, std::uintptr_t end) {
  constexpr int populate_write = 23;  // Of Linux 5.14, which older C libraries do not name.
  const std::uintptr_t page = begin - begin % static_cast<std::uintptr_t>(getpagesize());
  madvise(reinterpret_cast<void*>(page), end - page, populate_write);
}

long faults_of_this_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

// Populating pages that are there already would halve the rate of the copy, so one is tried first.
void fill(std::uintptr_t begin, std::uintptr_t end) {
  const long faults = faults_of_this_thread();
  populate(end - 1, end);
  if (faults_of_this_thread() != faults) populate(begin, end);
}

}  // namespace

void page_filler::keep_ahead_of(std::uintptr_t address) noexcept {
  const std::uintptr_t wanted = std::min(address + lead, end_);
  for (std::uintptr_t from = 0; (from = next_.load(std::memory_order_relaxed)) < wanted;) {
    const std::uintptr_t to = std::min(from - from % step + step, end_);
    if (next_.compare_exchange_weak(from, to, std::memory_order_relaxed)) fill(from, to);
  }
}

}  // namespace sluice::dropin
