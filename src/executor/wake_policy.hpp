#pragma once

#include <cstddef>

#include "executor/tuning.hpp"
#include "sluice/detail/length_history.hpp"
#include "sluice/runtime_options.hpp"
#include "system/clock.hpp"

// When a thread that waits for the GPU should ask again, and whether it should spin or sleep until
// then. Nothing here reads a clock, sleeps or calls the driver. The numbers are in tuning.hpp.
//
// A wait for one piece of work goes:
//
//     const pace how{mode, expected_length(history), wake_latency()};
//     until a query says done:  wait for poll_delay(age, how), spinning if that is 0
//     learn_length(history, how, the age at the last query that said busy, the age now);

namespace sluice::detail {

/// What is known about one wait.
struct pace {
  wait_mode mode = wait_mode::adaptive;
  /// The least time that the work is likely to take, or 0.
  duration expected{};
  /// How late a sleep tends to end.
  duration wake_latency{};
  /// The streams that the same thread polls, this one included.
  unsigned streams = 1;

  /// Whether they are so many that the thread is awake anyway.
  bool is_crowded() const;
};

/// How long to wait before the next poll of work that began `age` ago.
duration poll_delay(duration age, const pace& how);

/// Whether that wait is a nap: a sleep on the strength of `expected`.
bool is_nap(duration age, const pace& how);

/// Whether it is worth waiting on a blocking event, which adds some hundred microseconds and costs
/// nothing more however long the wait.
bool suits_blocking_event(duration age, const pace& how);

/// The median of the recent lengths if they are nearly equal, else about the least.
duration expected_length(const length_history& history);

/// Learns from work that was last seen running at the age `last_busy`, and then found done.
void learn_length(length_history& history, const pace& how, duration last_busy,
                  duration found_done);

/// What the poller of a worker_pool knows when it has nothing to do.
struct poller_outlook {
  wait_mode mode = wait_mode::adaptive;
  instant now;
  instant next_duty;  ///< When it must be back.
  /// Until then, a new task is likely at any moment and could be started.
  instant expects_tasks_until = at_once;
};

/// Until when it spins before it sleeps. A time that has passed means not at all.
instant poller_spins_until(const poller_outlook& outlook);

/// Skips attempts at something that keeps failing: twice as many after each failure.
class attempt_backoff {
 public:
  explicit attempt_backoff(unsigned most_failures) : most_failures_(most_failures) {}

  /// False uses up one skip.
  bool is_worth_trying();
  void note(bool succeeded);

 private:
  unsigned most_failures_;
  unsigned failures_ = 0;
  unsigned skips_ = 0;
};

/// Decides how long a thread spins for a result before it sleeps, from how its last spins went.
class spin_habit {
 public:
  /// With `is_promising` it spins whatever went before.
  duration allowance(wait_mode mode, bool is_promising = false);
  void note(bool spin_sufficed) { spins_.note(spin_sufficed); }

 private:
  attempt_backoff spins_{tuning::most_spin_failures};
};

}  // namespace sluice::detail
