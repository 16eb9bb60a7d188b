#pragma once

#include <chrono>
#include <cstddef>

#include "system/clock.hpp"

// Every duration and multiplier that decides when a thread spins, sleeps or is woken. Each group
// names the figures of sluice-bench that it serves: change a value, and run those.
// docs/performance.md says what each heuristic is worth.

namespace sluice::detail::tuning {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// Polling work of unknown length (jobs.alone, wait.cpu_long).

/// Polls follow each other without a sleep for this long after the expected end. A thread that
/// waits for a future spins as long.
inline constexpr duration spin_window = microseconds(30);
/// After that, each sleep is the time overdue divided by this, which bounds the delay that it adds.
inline constexpr long backoff_divisor = 3;
inline constexpr duration least_poll_delay = microseconds(20);
inline constexpr duration longest_poll_delay = microseconds(1800);
/// The same two for wait_mode::sleep, which no benchmark measures.
inline constexpr long sleep_mode_backoff_divisor = 4;
inline constexpr duration sleep_mode_least_delay = microseconds(50);

// Napping: sleeping through work whose length is known from earlier runs (wait.added,
// wait.cpu_short).

inline constexpr duration least_nap = microseconds(25);
/// A nap ends this long before the work should, on top of the timer's usual lateness.
inline constexpr duration nap_margin = microseconds(4);
/// Lengths this close together count as equal.
inline constexpr duration length_jitter = microseconds(10);
/// If the work ends during a nap, the next one is this much shorter, and each further miss
/// multiplies that by `nap_correction_factor`.
inline constexpr duration first_nap_correction = microseconds(8);
inline constexpr long nap_correction_factor = 4;
/// So many misses in a row are put down to a late timer, if it was late.
inline constexpr unsigned excused_late_naps = 3;

// Waiting on a blocking event in place of polling (wait.cpu_long).

/// An event is used for work that is this long overdue, or expected to last this much longer.
inline constexpr duration event_after_overdue = microseconds(600);
inline constexpr duration event_before_expected = milliseconds(20);
/// How late an event wakes its thread, at most.
inline constexpr duration event_latency = microseconds(500);
/// The stream is still polled this often, to notice a shutdown.
inline constexpr duration poll_delay_beside_event = milliseconds(100);

// A crowd: so many streams are busy that the poller never sleeps for long (jobs.mixed,
// jobs.crowded).

/// More streams than this are a crowd. Nobody naps in one, and the poller does no lengthy work.
inline constexpr std::size_t few_streams = 4;
/// While launches wait in a crowd, rounds of polls are this far apart. It is all that keeps polls
/// from taking the launches' time.
inline constexpr duration busy_sweep_gap = microseconds(25);

// The poller's own sleeps.

/// If tasks arrive less than this far apart, the poller spins this long instead of sleeping
/// (jobs.tiny_batched), and the standby's timer runs on (jobs.crowded_cpu).
inline constexpr duration frequent_task_gap = microseconds(50);
/// A sleep shorter than this costs more than it saves (jobs.mixed).
inline constexpr duration least_sleep = microseconds(12);

// Leaving driver calls to the poller and copying to the other workers (jobs.crowded_cpu).

/// How long a lengthy task, and a brief one, waits before another worker is woken for it.
inline constexpr duration lengthy_task_patience = microseconds(60);
inline constexpr duration brief_task_patience = microseconds(250);
/// A worker other than the poller takes a brief task that has waited this much longer than any
/// lengthy one, and the poller a lengthy task that has waited this much longer than any brief one.
inline constexpr duration helper_takes_brief_after = microseconds(125);
inline constexpr duration poller_takes_lengthy_after = microseconds(480);

// Leaving a task to the thread that waits for its result.

/// A lone job's launch is kept this long for its submitter (jobs.alone), if that began to wait for
/// its last job within `prompt_wait` of submitting it.
inline constexpr duration kept_for_submitter = microseconds(20);
inline constexpr duration prompt_wait = microseconds(5);
/// In a crowd, copying results out is kept this long for a thread in job_set::next()
/// (jobs.crowded_cpu).
inline constexpr duration kept_for_collector = microseconds(250);
/// Each spin that fails doubles the number of waits that go without one, this many times at most
/// (jobs.crowded_cpu).
inline constexpr unsigned most_spin_failures = 5;

// Leaving batches to their submitters, when those are so many that the workers would only take
// their cores (expert.tiny_futures).

/// A thread that has filled a batch this recently is submitting a stream of jobs.
inline constexpr duration streaming_gap = milliseconds(2);
/// The workers take over a batch whose submitter has not come for it after this long.
inline constexpr duration kept_batch_patience = milliseconds(1);
/// Each time doubles the number of batches that go straight to them, this many times at most.
inline constexpr unsigned most_keeping_failures = 8;

// Working around a task that blocks. These keep a promise, that it holds up no other job, and
// serve no figure.

/// A task that shows no progress for this long is taken to be blocked.
inline constexpr duration blocked_after = microseconds(400);
/// Another worker becomes the poller once that has spent this long on one task.
inline constexpr duration poller_replaced_after = microseconds(80);
/// How often the standby worker, which would replace it, looks.
inline constexpr duration standby_period = microseconds(200);
/// Callbacks that are queued behind one that has not returned get another worker after this long.
inline constexpr duration callback_patience = microseconds(300);
/// A job waits this long for a cached handle or plan, with none coming free, before it makes one
/// for which the cache has no room.
inline constexpr duration cache_patience = milliseconds(1000);
/// A graph capture waits this long for cached objects to be made, and the other way round.
inline constexpr duration capture_gate_patience = milliseconds(1000);
/// A dynamic batch that waits for others to end looks this often whether a shutdown has begun.
inline constexpr duration gathering_look = milliseconds(20);
/// A job function that waits for another job looks again at what holds that job up after as long as
/// it has waited, within these limits.
inline constexpr duration least_function_wait = microseconds(200);
inline constexpr duration longest_function_wait = milliseconds(50);

}  // namespace sluice::detail::tuning
