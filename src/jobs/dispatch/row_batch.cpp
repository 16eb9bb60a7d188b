#include "jobs/dispatch/row_batch.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "executor/tuning.hpp"

namespace sluice::detail {
namespace {

bool is_memory_awaited(const budget& limits) {
  const budget::usage now = limits.current();
  return now.pending != demand{} && now.used.jobs < limits.limit().jobs;
}

}  // namespace

void row_batch::open_in(row_lines& lines, row_lines::map::value_type& line,
                        dynamic_batch_options options) {
  lines_ = &lines;
  line_ = &line;
  line.second.newest = this;
  ++line.second.batches;
  delay_ends_ = options.longest_delay.count() == 0 ? at_once : from_now(options.longest_delay);
  most_running_ = options.running_batches;
  is_held_back_.store(true, std::memory_order_relaxed);
  is_released_.store(false, std::memory_order_relaxed);
  joined_.open_in(lines.shard);
}

bool row_batch::has_room() const {
  return joined_.is_open() && joined_.jobs.members().size() < joined_.jobs.row_capacity();
}

next_step row_batch::gather(instant now) {
  const instant next_look = now + tuning::gathering_look;
  // A job function may be waiting for the memory that this batch holds.
  if (!is_released_.load(std::memory_order_relaxed) && services_.shutdown.is_open() &&
      !services_.device.limits().has_nested_ticket()) {
    if (now < delay_ends_ && !is_memory_awaited(services_.device.limits())) {
      return next_step::poll_at(std::min(delay_ends_, next_look));
    }
    const std::lock_guard lock(lines_->shard.mutex);
    if (line_->second.running >= most_running_) return next_step::poll_at(next_look);
  }
  is_held_back_.store(false, std::memory_order_relaxed);
  return next_step::work();
}

void row_batch::release() noexcept {
  is_released_.store(true, std::memory_order_relaxed);
  if (is_held_back()) services_.workers.hurry(joined_.dispatch);
}

void row_batch::start_running() {
  is_held_back_.store(false, std::memory_order_relaxed);
  is_running_ = true;
  const std::lock_guard lock(lines_->shard.mutex);
  ++line_->second.running;
}

void row_batch::stop_running() {
  if (!std::exchange(is_running_, false)) return;
  std::unique_lock lock(lines_->shard.mutex);
  --line_->second.running;
  const row_batch* const next = line_->second.newest;
  lock.unlock();
  if (next != nullptr && next->is_held_back()) services_.workers.hurry(next->joined_.dispatch);
}

void row_batch::retire() {
  stop_running();
  const std::lock_guard lock(lines_->shard.mutex);
  row_line& line = line_->second;
  if (line.newest == this) line.newest = nullptr;
  if (--line.batches == 0) lines_->by_identity.erase(lines_->by_identity.find(line_->first));
}

}  // namespace sluice::detail
