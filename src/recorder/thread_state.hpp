// What the call watcher keeps for one thread of the program.
#pragma once

#include <unistd.h>

#include <memory>
#include <optional>

#include "recorder/calls.hpp"
#include "recorder/thread_log.hpp"

namespace sluice::recorder {

struct call_watcher::thread_state {
  /// How far a launch by the runtime has come, while follow_launch() may take its next callback.
  enum class launch_stage : std::uint8_t { none, begun, in_driver, returned };

  explicit thread_state(live_file& file) : log{file} {}

  thread_log log;
  trace::thread_id id = static_cast<trace::thread_id>(gettid());
  std::shared_ptr<watched_thread> watched;
  bool runs_callbacks = false;
  std::uint32_t calls = 0;
  trace::time_ns own_time = 0;  // In the callbacks of the current call, if it is timed.
  bool kept_call = false;
  launch_stage launch = launch_stage::none;
  int depth = 0;                        // Of calls within calls.
  format::call_record* call = nullptr;  // The outermost, while depth > 0.
  bool in_runtime = false;              // Whether that is a call of the runtime.
  bool makes_green_context = false;     // Which shares its parent's memory.
  arguments found;                      // Of the driver call that does the outermost's work.
  stream_handle stream;
  std::optional<format::context_record> new_context;
  // The largest last, so that a launch touches few pages.
  kernel_cache kernels;
  fault_cache faults;
  stream_cache streams;
  stack_cache stacks;
};

}  // namespace sluice::recorder
