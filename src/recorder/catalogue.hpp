// Gives strings and call stacks their ids, and writes each to the file once.
#pragma once

#include <array>
#include <mutex>
#include <string>
#include <unordered_map>

#include "recorder/live_file.hpp"
#include "recorder/python_stack.hpp"
#include "recorder/stack_memo.hpp"
#include "trace/events.hpp"

namespace sluice::recorder {

/// A thread's recent stacks, so that a call from a known site takes no lock.
struct stack_cache {
  struct entry {
    std::uint64_t hash = 0;
    trace::stack_id id = 0;
  };
  std::array<entry, 256> entries;
  stack_memo frequent;
};

enum class thread_role : std::uint8_t { program, driver, profiler };

/// Thread-safe. Past a million strings or stacks it gives new ones the id 0.
class catalogue {
 public:
  explicit catalogue(live_file& file);

  [[nodiscard]] trace::string_id string(std::string_view text);

  /// The caller's stack, from the code that called CUDA outwards. `in_runtime` says that the
  /// innermost frame outside the driver is the runtime's own, even if it is linked statically.
  [[nodiscard, gnu::noinline]] trace::stack_id current_stack(stack_cache& recent, bool in_runtime);

  /// Who started the calling thread. The driver's threads run only stream callbacks.
  [[nodiscard]] thread_role current_role() const;

 private:
  trace::stack_id define_stack(std::uint64_t hash, std::span<void* const> native,
                               std::span<const python_stack::position> python, bool in_runtime);

  live_file* file_;
  python_stack python_;
  int (*unwind_)(void**, int);

  std::mutex mutex_;  // Guards the next two. Taken before the file's locks.
  std::unordered_map<std::string, trace::string_id> strings_;
  std::unordered_map<std::uint64_t, trace::stack_id> stacks_;  // By hash.
};

}  // namespace sluice::recorder
