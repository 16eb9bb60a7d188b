// Gives strings and call stacks their ids, and writes each to the file once.
#pragma once

#include <array>
#include <mutex>
#include <string>
#include <unordered_map>

#include "recorder/backward_caller.hpp"
#include "recorder/live_file.hpp"
#include "recorder/python_stack.hpp"
#include "recorder/stack_memo.hpp"
#include "recorder/stack_walker.hpp"
#include "recorder/walk_memo.hpp"
#include "trace/events.hpp"

namespace sluice::recorder {

/// A thread's recent stacks, so that a call from a known site takes no lock.
struct stack_cache {
  struct entry {
    std::uint64_t hash = 0;
    trace::stack_id id = 0;
  };
  watched_thread* thread = nullptr;                 ///< Is told its Python state, if set.
  std::optional<backward_caller::memory> backward;  ///< Set on PyTorch's autograd threads.
  trace::time_ns unwinding_since = 0;  ///< When the last stack that no memo knew was begun.
  walk_memo under_python;
  python_stack::trail python_trail;
  stack_memo frequent;
  stack_walker walker;
  std::array<entry, 1024> entries;
};

enum class thread_role : std::uint8_t { program, driver, profiler };

/// Thread-safe. Past a million strings or stacks it gives new ones the id 0.
class catalogue {
 public:
  /// libunwind is the faster, but reads and writes a pipe whose descriptors it keeps.
  enum class unwinder : std::uint8_t { libunwind, c_library };

  explicit catalogue(live_file& file, unwinder preferred = unwinder::libunwind);

  [[nodiscard]] const python_stack& python() const { return python_; }
  [[nodiscard]] watched_threads& threads() { return threads_; }

  static constexpr std::size_t most_entries = 1'000'000;

  /// 0 for a new one if there are `most` strings already.
  [[nodiscard]] trace::string_id string(std::string_view text, std::size_t most = most_entries);

  /// The caller's stack, from the code that called CUDA outwards. `in_runtime` says that the
  /// innermost frame outside the driver is the runtime's own, even if it is linked statically.
  /// `hint` is any value that tends to differ between stacks, such as the kernel.
  [[nodiscard, gnu::noinline]] trace::stack_id current_stack(stack_cache& recent, bool in_runtime,
                                                             const void* hint = nullptr);

  /// Another thread's stack. 0 if it has no frames, or its Python code is gone.
  [[nodiscard]] trace::stack_id sampled_stack(std::span<void* const> native,
                                              std::span<const python_stack::position> python);
  /// How many different ones there were.
  [[nodiscard]] std::size_t sampled_stacks() const { return sampled_; }

  /// Who started the calling thread. The driver's threads run only stream callbacks.
  [[nodiscard]] thread_role current_role() const;

 private:
  using python_frames = std::span<const python_stack::position>;
  using frame_list = std::vector<format::frame_entry>;
  struct native_frame {
    format::frame_entry entry;
    bool is_cuda = false;  // The driver's or the profiler's.
  };

  struct memo_miss {
    python_stack::thread_state state;
    const void* frame;  // Of current_stack().
    std::uint64_t key;
  };

  [[nodiscard, gnu::noinline]] trace::stack_id unwound_stack(stack_cache& recent,
                                                             const memo_miss& miss,
                                                             bool in_runtime);
  [[nodiscard]] trace::stack_id known_stack(std::uint64_t hash);
  [[nodiscard]] trace::stack_id add_stack(std::uint64_t hash, const frame_list& frames);
  [[nodiscard]] frame_list native_entries(std::span<void* const> addresses, bool in_runtime);
  bool add_python_entries(frame_list& frames, python_frames python, python_stack::origin from);

  live_file* file_;
  python_stack python_;
  int (*unwind_)(void**, int);

  watched_threads threads_;
  backward_caller backward_{python_, threads_};
  std::size_t sampled_ = 0;  // Only the sampling thread uses it.

  std::mutex mutex_;  // Guards the rest. Taken before the file's locks.
  std::unordered_map<std::string, trace::string_id> strings_;
  std::unordered_map<std::uint64_t, trace::stack_id> stacks_;             // By hash.
  std::unordered_map<std::uint64_t, format::frame_entry> python_frames_;  // By hash.
  std::unordered_map<void*, native_frame> native_frames_;
  std::uint64_t unloads_ = 0;
};

}  // namespace sluice::recorder
