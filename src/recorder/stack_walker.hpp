// Finds the callers in a stack, from the unwind tables of the loaded code.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "recorder/flat_table.hpp"
#include "recorder/frame_rules.hpp"

namespace sluice::recorder {

/// A thread at one instant.
struct stack_snapshot {
  std::uintptr_t instruction = 0;
  std::uintptr_t stack_pointer = 0;
  std::optional<std::uintptr_t> frame_pointer;  ///< The kernel does not tell a sleeping thread's.
  std::span<const std::uintptr_t> words;        ///< From the stack pointer upwards.
};

/// Reads nothing of a stack but the snapshot's words, so a wrong or torn one gives a short result
/// at worst. For one thread's use.
class stack_walker {
 public:
  static constexpr std::size_t most_frames = 64;

  struct result {
    /// Innermost first. Like a return address, each lies just after the instruction that it means.
    /// Valid until the next walk.
    std::span<void* const> addresses;
    std::span<const std::uintptr_t> places;  ///< Where on the stack each of them lay.
    bool in_cuda = false;  ///< The driver's or the profiler's frames were left out.
  };

  /// With `under_python` it stops at the interpreter, whose frames say nothing.
  [[nodiscard]] result walk(const stack_snapshot& thread, bool under_python);
  /// The caller's own stack. Empty on a fiber, and on processors other than x86-64.
  [[nodiscard, gnu::noinline]] result walk_own(bool under_python);

 private:
  frame_rule rule_before(std::uintptr_t address);
  frame_rule learn_rule(std::uintptr_t address);
  std::optional<std::uintptr_t> find_frame_pointer(const stack_snapshot& thread,
                                                   std::uintptr_t lowest, std::uintptr_t function);

  flat_table<frame_rule> rules_;  // By address.
  std::uint64_t unloads_ = 0;
  std::array<void*, most_frames> addresses_{};
  std::array<std::uintptr_t, most_frames> places_{};
};

}  // namespace sluice::recorder
