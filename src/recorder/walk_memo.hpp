// Knows the native frames under a line of Python again without walking them.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "recorder/flat_table.hpp"
#include "recorder/stack_walker.hpp"
#include "trace/events.hpp"

namespace sluice::recorder {

/// A framework's step comes by hundreds of stacks, each some forty frames deep. For each this keeps
/// only where its return addresses lay, and their hash. A loop comes by them in one order, so
/// each says which to expect next. It belongs to one thread.
///
/// `key` must cover the Python frames and `frame`, the frame address of the one function that uses
/// this. Whatever else it covers keeps stacks that are alike from displacing each other.
class walk_memo {
 public:
  /// Starts to load what the next find() will probably need.
  [[gnu::always_inline]] void prefetch() const {
    const auto* start = reinterpret_cast<const char*>(entries_.data() + expected_);
    for (const int line : {0, 64}) __builtin_prefetch(start + line);
  }

  /// 0 if the stack is not known.
  [[nodiscard]] trace::stack_id find(std::uint64_t key, const void* frame) {
    if (entries_[expected_].key == key) {
      last_ = expected_;
    } else if (const std::uint16_t* index = indices_.find(key)) {
      last_ = entries_[last_].next = *index;
    } else {
      return 0;
    }
    const entry& known = entries_[last_];
    expected_ = known.next;
    return known.hash_at(frame) == known.hash ? known.id : 0;
  }

  /// `walked` is the calling thread's own stack as it is now.
  void note(std::uint64_t key, const void* frame, const stack_walker::result& walked,
            trace::stack_id id) {
    if (key == 0) return;
    entry made{.key = key, .id = id};
    for (const std::uintptr_t place : walked.places) {
      const std::uintptr_t words = (place - reinterpret_cast<std::uintptr_t>(frame)) / sizeof place;
      if (words > UINT16_MAX) return;
      made.distances.at(made.count++) = static_cast<std::uint16_t>(words);
    }
    made.hash = made.hash_at(frame);
    if (entries_.size() == most_entries) *this = {};
    std::uint16_t& index = indices_[key];
    if (index == 0) {
      entries_.emplace_back();
      index = static_cast<std::uint16_t>(entries_.size() - 1);
    }
    entries_[index] = made;
  }

 private:
  static constexpr std::size_t most_entries = 16'384;

  struct alignas(64) entry {
    std::uint64_t key = 0, hash = 0;
    trace::stack_id id = 0;
    std::uint16_t next = 0;  // The entry that was found after this one, the last time.
    std::uint16_t count = 0;
    std::array<std::uint16_t, stack_walker::most_frames> distances{};  // In words.

    // If the stack is another, a place may lie between two locals.
    __attribute__((no_sanitize("address", "thread"))) std::uint64_t hash_at(
        const void* frame) const {
      std::uint64_t sum = 0;
      for (std::size_t i = 0; i < count; ++i) {
        sum = sum * 0x9e37'79b9'7f4a'7c15 + static_cast<const std::uintptr_t*>(frame)[distances[i]];
      }
      return sum;
    }
  };

  std::vector<entry> entries_ = std::vector<entry>(1);  // The first stands for none.
  flat_table<std::uint16_t> indices_;
  std::uint16_t last_ = 0, expected_ = 0;
};

}  // namespace sluice::recorder
