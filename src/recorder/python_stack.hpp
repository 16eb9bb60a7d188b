// Reads Python frames, in a process that happens to be CPython 3.10 to 3.14.
#pragma once

#include <pthread.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "recorder/hash.hpp"

namespace sluice::recorder {

/// Takes no GIL. While a thread is inside a call, nothing else changes or frees its frames. Another
/// thread's frames are copied by the kernel and checked, since they may change meanwhile.
class python_stack {
 public:
  /// The address of a PyThreadState, or 0.
  using thread_state = std::uintptr_t;

  struct position {
    std::uintptr_t code;
    std::int64_t byte_offset;
    /// Tells the code object from an earlier one that lived at the same address.
    std::uint64_t fingerprint;
  };
  using buffer = std::array<position, 256>;

  /// Where a thread's frames lay when it last took their digest.
  struct trail {
    std::size_t count = 0;
    std::array<std::uintptr_t, 64> frames{};
  };

  struct place {
    std::string file, function;
    std::uint32_t line;
  };

  /// Whose frames a position came from.
  enum class origin : std::uint8_t { own_thread, other_thread };

  python_stack();

  [[nodiscard]] bool is_supported() const { return layout_ != nullptr; }
  /// Whether this is a Python process whose frames cannot be read.
  [[nodiscard]] bool is_unsupported() const { return own_state_ != nullptr && !layout_; }

  [[nodiscard]] thread_state own_state() const;
  /// Of the thread that started the interpreter.
  [[nodiscard]] thread_state main_state() const;

  /// The calling thread's frames, innermost first. Valid until it returns to Python.
  [[nodiscard]] std::span<position> capture(thread_state own, buffer& frames) const;
  /// A hash of the calling thread's frames, or 0 if it has none. Much quicker than capture().
  [[nodiscard]] std::uint64_t digest(thread_state own, trail& last) const;
  /// Another thread's: none if the state no longer belongs to `owner`. No value if they changed
  /// beyond recognition while they were read.
  [[nodiscard]] std::optional<std::span<position>> capture_other(thread_state state,
                                                                 std::optional<pthread_t> owner,
                                                                 buffer& frames) const;
  /// Empty if the code is gone.
  [[nodiscard]] std::optional<place> describe(const position& frame, origin from) const;

  struct layout;

 private:
  template <class Memory>
  std::optional<std::span<position>> walk(Memory& memory, thread_state state, buffer& frames) const;
  template <class Memory>
  std::optional<place> describe_in(Memory& memory, const position& frame) const;

  const layout* layout_ = nullptr;
  thread_state (*own_state_)();
  void* (*main_interpreter_)();
  thread_state (*newest_state_)(void*);
  int (*is_initialised_)();
  int (*line_at_)(const void*, int);
  std::uintptr_t code_type_, bytes_type_;
};

[[nodiscard]] inline std::uint64_t mixed(std::uint64_t hash, const python_stack::position& frame) {
  return mixed(hash, mixed(1, frame.fingerprint) + static_cast<std::uint64_t>(frame.byte_offset));
}

}  // namespace sluice::recorder
