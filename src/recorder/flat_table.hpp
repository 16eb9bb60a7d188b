// A hash table for the path of a launch, where the program has emptied the processor's caches.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace sluice::recorder {

/// A look-up reads one place in memory, where std::unordered_map reads three in a row. Adding a key
/// moves the values. 0 marks a free slot, so no value may be set for it.
template <class Value>
class flat_table {
 public:
  [[nodiscard]] std::size_t size() const { return size_; }
  void clear() { *this = {}; }

  /// Null if the key is absent.
  [[nodiscard]] Value* find(std::uint64_t key) {
    slot& found = slot_of(key);
    return found.key == key ? &found.value : nullptr;
  }

  Value& operator[](std::uint64_t key) {
    Value* known = find(key);
    return known != nullptr ? *known : add(key);
  }

 private:
  struct slot {
    std::uint64_t key = 0;
    Value value{};
  };

  slot& slot_of(std::uint64_t key) {
    for (std::size_t at = key * 0x9e37'79b9'7f4a'7c15 >> 40;; ++at) {
      slot& each = slots_[at & (slots_.size() - 1)];
      if (each.key == key || each.key == 0) return each;
    }
  }

  [[gnu::cold]] Value& add(std::uint64_t key) {
    if (2 * (size_ + 1) > slots_.size()) {
      for (slot& each : std::exchange(slots_, std::vector<slot>(2 * slots_.size()))) {
        if (each.key != 0) slot_of(each.key) = std::move(each);
      }
    }
    ++size_;
    slot& made = slot_of(key);
    made.key = key;
    return made.value;
  }

  std::vector<slot> slots_ = std::vector<slot>(16);
  std::size_t size_ = 0;
};

}  // namespace sluice::recorder
