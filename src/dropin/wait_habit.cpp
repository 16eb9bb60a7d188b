#include "dropin/wait_habit.hpp"

#include <algorithm>

namespace sluice::dropin {

using detail::duration;

void wait_habit::note(duration length, bool was_interrupted) {
  constexpr unsigned most_needed = 4096;
  if (length < long_wait || was_interrupted) {
    short_waits_ = std::min(short_waits_ + 1, most_needed);
    return;
  }
  if (leaves_it_to_driver()) short_waits_needed_ = std::min(4 * short_waits_needed_, most_needed);
  short_waits_ = 0;
}

poll_plan::poll_plan(const length_history& history, duration wake_latency)
    : pace_{.expected = detail::expected_length(history), .wake_latency = wake_latency} {}

duration poll_plan::delay(duration age) const {
  if (std::max(age, pace_.expected) < long_wait) return duration::zero();
  const duration usual = detail::poll_delay(age, pace_);
  const duration share = pace_.expected / 16;
  if (age < pace_.expected) return std::min(usual, share);
  // Just after the expected time, the end is likely enough for closer polls to pay.
  return std::min(usual, age / (age < pace_.expected + share ? 256 : 32));
}

void poll_plan::learn(length_history& history, duration last_busy, duration found_done) const {
  // A wait that spun has measured its length, whatever the policy would have had it do.
  const bool has_spun = pace_.expected < long_wait;
  detail::learn_length(history, has_spun ? detail::pace{} : pace_, last_busy, found_done);
}

}  // namespace sluice::dropin
