// One thread's calls on their way into the file.
#pragma once

#include <array>

#include "recorder/cpu_clock_pace.hpp"
#include "recorder/live_file.hpp"
#include "trace/events.hpp"

namespace sluice::recorder {

/// A call is in the file from its start, marked unfinished, so that a hang or a kill leaves it.
class thread_log {
 public:
  explicit thread_log(live_file& file) : file_{&file} {}
  thread_log(const thread_log&) = delete;
  thread_log& operator=(const thread_log&) = delete;
  ~thread_log() { file_->return_block(std::move(block_)); }

  /// Stamps the call with the time and writes it. Change the result until end().
  format::call_record& begin(format::call_record call, bool always_kept);

  /// Whether a call of no particular kind that ends now is worth its place in the file.
  [[nodiscard]] bool is_notable(trace::time_ns now) const;

  /// Completes the call. It may be dropped, which is returned as false, or folded into a run of
  /// queries.
  bool end(trace::time_ns now);

  /// Between two calls.
  template <format::record Record>
  void add(const Record& fields) {
    const format::block_header* before = block_.get();
    append(*file_, block_, fields);
    if (block_.get() != before) queries_ = nullptr;
  }

 private:
  struct cpu_sample {
    trace::time_ns wall = 0, cpu = 0;
  };

  void measure_cpu();
  [[nodiscard]] bool fold_into_queries();

  live_file* file_;
  block_ref block_;
  format::call_record* call_ = nullptr;  // In block_, or unwritten_.
  format::call_record unwritten_;
  cpu_sample sample_;
  cpu_clock_pace cpu_pace_;
  bool always_kept_ = false;

  format::call_record* queries_ = nullptr;  // In block_: the previous call, if it was a query.
  std::array<trace::stack_id, 8> query_stacks_{};  // Of the queries in a row, the newest first.
  trace::time_ns queries_cpu_origin_ = 0;
};

}  // namespace sluice::recorder
