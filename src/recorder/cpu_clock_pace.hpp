// Decides when a thread's CPU clock is read, to learn how much CPU its calls take.
#pragma once

#include <algorithm>

#include "trace/api.hpp"

namespace sluice::recorder {

/// A reading is a system call. With the caches that it empties, one for every fifth call costs a
/// Python program 4% of its time. So the clock is read only around calls that may have waited, and
/// a call's CPU time is counted from the last reading, which may be a while before it.
class cpu_clock_pace {
 public:
  /// Whether to read it as a call begins: if that is a wait, or the last reading is stale. One goes
  /// stale with the time in which the thread may have slept, by which the result may be too low.
  bool is_due_before(trace::call_kind kind, trace::time_ns now) {
    constexpr trace::time_ns shortest_sleep = 50 * trace::microsecond;  // Linux's timer slack.
    if (now - last_end_ >= shortest_sleep) gaps_ += now - last_end_;
    // A launch seldom waits, and a copy often.
    const bool may_be_older = kind == trace::call_kind::launch || kind == trace::call_kind::other;
    const trace::time_ns most_gaps = (may_be_older ? 1000 : 250) * trace::microsecond;
    const trace::time_ns most_age = (may_be_older ? 5 : 2) * trace::millisecond;
    return read_if(trace::is_wait(kind) || gaps_ > most_gaps || now - read_at_ > most_age, now);
  }

  /// Whether to read it as a call ends: after a wait, after a call that is long enough to have been
  /// one, and while nearly all calls are slow, as launches are once the GPU's queue is full.
  bool is_due_after(trace::call_kind kind, trace::time_ns begin, trace::time_ns end) {
    constexpr trace::time_ns slow_call = 15 * trace::microsecond;
    constexpr trace::time_ns least_wait = 50 * trace::microsecond;
    constexpr int slow_calls_for_proof = 16;
    last_end_ = end;
    const bool is_slow = end - begin >= slow_call;
    slow_calls_ = std::clamp(slow_calls_ + (is_slow ? 1 : -2), 0, 2 * slow_calls_for_proof);
    return read_if(trace::is_wait(kind) || end - begin >= least_wait ||
                       (is_slow && slow_calls_ >= slow_calls_for_proof),
                   end);
  }

 private:
  bool read_if(bool is_due, trace::time_ns now) {
    if (is_due) read_at_ = now, gaps_ = 0;
    return is_due;
  }

  trace::time_ns read_at_ = 0;
  trace::time_ns last_end_ = 0;
  trace::time_ns gaps_ = 0;  // Between calls since the last reading, long enough for a sleep.
  int slow_calls_ = 0;       // Lately, less twice the quick ones.
};

}  // namespace sluice::recorder
