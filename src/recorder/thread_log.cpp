#include "recorder/thread_log.hpp"

#include <algorithm>
#include <utility>

#include "trace/api.hpp"
#include "trace/live.hpp"

namespace sluice::recorder {
namespace {

using trace::call_kind;
using trace::microsecond;
using trace::time_ns;

constexpr time_ns long_call = 15 * microsecond;
// A thread that comes back to query within this has neither slept nor done much else.
constexpr time_ns spinning_gap = 25 * microsecond;

time_ns cpu_now() { return trace::live::read_clock(CLOCK_THREAD_CPUTIME_ID); }

call_kind kind_of(const format::call_record& call) { return static_cast<call_kind>(call.kind); }

std::uint32_t to_microseconds(time_ns time) {
  return static_cast<std::uint32_t>(
      std::clamp<time_ns>(time / microsecond, 0, time_ns{trace::unknown_cpu} - 1));
}

bool is_answer(std::uint16_t status) { return status == 0 || status == trace::status_not_ready; }

}  // namespace

[[gnu::hot]] format::call_record& thread_log::begin(format::call_record call, bool always_kept) {
  always_kept_ = always_kept;
  call.begin = trace::live::now();
  if (cpu_pace_.is_due_before(kind_of(call), call.begin)) sample_ = {call.begin, cpu_now()};
  call.end = call.begin;
  call.cpu_us = trace::unknown_cpu;
  call.flags |= format::call_unfinished;
  const format::block_header* before = block_.get();
  call_ = append(*file_, block_, call);
  if (call_ == nullptr || block_.get() != before) queries_ = nullptr;
  if (call_ == nullptr) call_ = &(unwritten_ = call);
  // The next call's place, which this core has never touched.
  for (const int ahead : {128, 192}) __builtin_prefetch(reinterpret_cast<char*>(call_) + ahead, 1);
  return *call_;
}

bool thread_log::is_notable(time_ns now) const {
  return always_kept_ || call_->status != 0 || now - call_->begin >= long_call ||
         (call_->flags & (format::call_in_callback | format::call_loaded_code)) != 0;
}

[[gnu::hot]] bool thread_log::end(time_ns now) {
  if (call_ == &unwritten_) return false;
  const call_kind kind = kind_of(*call_);
  call_->end = now;
  const bool reads_cpu = cpu_pace_.is_due_after(kind, call_->begin, now);
  if ((kind == call_kind::other && !is_notable(now)) ||
      (kind == call_kind::query && fold_into_queries())) {
    retract<format::call_record>(block_);
    return kind == call_kind::query;
  }
  if (reads_cpu) measure_cpu();
  queries_ = kind == call_kind::query ? call_ : nullptr;
  std::atomic_ref{call_->flags}.store(call_->flags & ~format::call_unfinished,
                                      std::memory_order_release);
  return true;
}

void thread_log::measure_cpu() {
  // Taking the thread to have been busy from the sample to the call makes this a lower bound.
  const cpu_sample before = std::exchange(sample_, {call_->end, cpu_now()});
  call_->cpu_us = to_microseconds(sample_.cpu - before.cpu - (call_->begin - before.wall));
}

bool thread_log::fold_into_queries() {
  const bool in_a_row = queries_ != nullptr && call_->begin - queries_->end < spinning_gap &&
                        is_answer(queries_->status) && is_answer(call_->status);
  if (!in_a_row) query_stacks_ = {};
  // A loop may query from several lines. It shows itself by coming back to one.
  if (std::find(query_stacks_.begin(), query_stacks_.end(), call_->stack) == query_stacks_.end() ||
      !in_a_row) {
    std::shift_right(query_stacks_.begin(), query_stacks_.end(), 1);
    query_stacks_.front() = call_->stack;
    return false;
  }

  sample_ = {call_->end, cpu_now()};
  if (queries_->operand == 0) {
    queries_->operand = 1;
    queries_cpu_origin_ = sample_.cpu - (call_->end - queries_->begin);
  }
  ++queries_->operand;
  queries_->end = call_->end;
  queries_->cpu_us = to_microseconds(sample_.cpu - queries_cpu_origin_);
  queries_->status = call_->status;
  queries_->stream = call_->stream;
  queries_->address = call_->address;
  return true;
}

}  // namespace sluice::recorder
