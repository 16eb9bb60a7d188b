// Knows a thread's frequent call stacks again without unwinding them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "trace/events.hpp"

namespace sluice::recorder {

/// Remembers where on the stack each return address and saved frame pointer lay. A thread that is
/// at the same depth, and has the same addresses in those places, came the same way. Checking that
/// is far quicker than unwinding.
///
/// It belongs to one thread, and learns only on x86-64 and on that thread's own stack, since a
/// fiber's may be unmapped. `frame` is the frame address of the one function that uses it.
class stack_memo {
 public:
  struct slot {
    std::uintptr_t place;
    std::uintptr_t address;
  };

  /// 0 if the stack is not known.
  [[nodiscard]] trace::stack_id find(const void* frame) const;

  /// After find() has failed. `callers` are the return addresses from `frame` outwards. Finding
  /// their places is slow, so it learns only a sample of stacks, which favours the frequent ones.
  void note(const void* frame, std::span<void* const> callers, trace::stack_id id);

 private:
  struct entry {
    const void* frame = nullptr;
    trace::stack_id id = 0;
    std::vector<slot> slots;  // Innermost first.
  };

  std::array<entry, 8> entries_;
  std::size_t misses_ = 0;
  std::size_t learnt_ = 0;
};

}  // namespace sluice::recorder
