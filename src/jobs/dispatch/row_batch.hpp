#pragma once

#include <atomic>
#include <string>
#include <unordered_map>

#include "jobs/dispatch/open_batch.hpp"

namespace sluice::detail {

class row_batch;

/// The dynamic batches whose rows have one identity.
struct row_line {
  row_batch* newest = nullptr;
  unsigned running = 0;
  unsigned batches = 0;
};

struct row_lines {
  using map = std::unordered_map<std::string, row_line>;

  batch_shard shard;  // Its lock guards the lines too.
  map by_identity;    // A line goes with its last batch.
};

/// Decides when a dynamic batch stops gathering rows: once it is full, or once its delay is over
/// and few enough of its line are running. Rows thus gather exactly while the GPU is busy.
class row_batch {
 public:
  row_batch(const job_services& services, open_batch& joined)
      : services_(services), joined_(joined) {}

  /// These two need the lines' lock.
  void open_in(row_lines& lines, row_lines::map::value_type& line, dynamic_batch_options options);
  bool has_room() const;
  open_batch& joined() const { return joined_; }

  /// What its dispatch needs next while it gathers.
  next_step gather(instant now);
  /// Any thread may call these two, on a dispatch that may have been reused.
  bool is_held_back() const { return is_held_back_.load(std::memory_order_relaxed); }
  /// It goes at once: it is full, or a job function waits for one of its rows.
  void release() noexcept;

  /// It counts as running between these two. A second stop does nothing.
  void start_running();
  void stop_running();
  /// When the dispatch ends.
  void retire();

 private:
  const job_services& services_;
  open_batch& joined_;
  row_lines* lines_ = nullptr;
  row_lines::map::value_type* line_ = nullptr;
  instant delay_ends_ = at_once;
  unsigned most_running_ = 1;
  bool is_running_ = false;
  // These two are hints: gather() is called again at intervals.
  std::atomic<bool> is_held_back_{false};
  std::atomic<bool> is_released_{false};
};

}  // namespace sluice::detail
