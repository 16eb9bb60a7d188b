// A download into memory that was never touched spends most of its time on page faults. Asking the
// kernel for a range at a time costs less than a fault for each page (run.download).
#pragma once

#include <atomic>
#include <cstdint>

namespace sluice::dropin {

/// Has pages made for a range that is about to be written from its start, all of it. It changes no
/// byte and no setting of the mapping, and if the kernel refuses, the pages come by faults.
class page_filler {
 public:
  page_filler(std::uintptr_t begin, std::uintptr_t end) : next_(begin), end_(end) {}

  /// Call it before writing at `address`. Threads that call it at once share the work.
  void keep_ahead_of(std::uintptr_t address) noexcept;

 private:
  std::atomic<std::uintptr_t> next_;  // Only hands out work, so relaxed access is enough.
  const std::uintptr_t end_;
};

}  // namespace sluice::dropin
