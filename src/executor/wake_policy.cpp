#include "executor/wake_policy.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "executor/tuning.hpp"

namespace sluice::detail {
namespace {

constexpr duration no_time = duration::zero();

duration nap_length(duration age, const pace& how) {
  const bool may_spin = how.mode != wait_mode::sleep;
  return how.expected - age - (may_spin ? how.wake_latency + tuning::nap_margin : no_time);
}

// How much earlier to wake, after `misses` naps in a row during which the work ended.
duration nap_correction(unsigned misses, bool was_timer_late) {
  const unsigned excused = was_timer_late ? tuning::excused_late_naps : 0;
  if (misses < excused) return no_time;
  duration earlier = tuning::first_nap_correction;
  for (unsigned i = excused; i < misses && earlier < std::chrono::seconds(1); ++i) {
    earlier *= tuning::nap_correction_factor;
  }
  return earlier;
}

}  // namespace

bool pace::is_crowded() const { return streams > tuning::few_streams; }

bool is_nap(duration age, const pace& how) {
  return how.mode != wait_mode::spin && !how.is_crowded() &&
         nap_length(age, how) >= tuning::least_nap;
}

duration poll_delay(duration age, const pace& how) {
  if (how.mode == wait_mode::spin) return no_time;
  if (is_nap(age, how)) return std::min(nap_length(age, how), tuning::longest_poll_delay);
  const duration overdue = age - how.expected;
  if (how.mode == wait_mode::sleep) {
    return std::clamp(overdue / tuning::sleep_mode_backoff_divisor, tuning::sleep_mode_least_delay,
                      tuning::longest_poll_delay);
  }
  if (overdue < tuning::spin_window) return no_time;
  return std::clamp(overdue / tuning::backoff_divisor, tuning::least_poll_delay,
                    tuning::longest_poll_delay);
}

bool suits_blocking_event(duration age, const pace& how) {
  return how.mode != wait_mode::spin && how.streams == 1 &&
         (age - how.expected > tuning::event_after_overdue ||
          how.expected - age > tuning::event_before_expected);
}

duration expected_length(const length_history& history) {
  const std::size_t known = std::min<std::size_t>(history.samples.load(std::memory_order_relaxed),
                                                  history.lengths_us.size());
  if (known < 2) return no_time;
  std::array<duration, std::tuple_size_v<decltype(history.lengths_us)>> lengths{};
  for (std::size_t i = 0; i < known; ++i) {
    lengths[i] = std::chrono::microseconds(history.lengths_us[i].load(std::memory_order_relaxed));
  }
  const std::span seen(lengths.data(), known);
  const auto middle = seen.begin() + (std::ssize(seen) - 1) / 2;
  std::ranges::nth_element(seen, middle);
  return std::min(*middle, std::ranges::min(seen) + tuning::length_jitter);
}

void learn_length(length_history& history, const pace& how, duration last_busy,
                  duration found_done) {
  constexpr auto relaxed = std::memory_order_relaxed;
  duration length = last_busy;
  if (is_nap(last_busy, how)) {
    // It ended during the nap, nobody knows when.
    const duration earlier =
        nap_correction(history.overslept.fetch_add(1, relaxed), found_done >= how.expected);
    length = std::max(last_busy, std::min(how.expected, found_done) - earlier);
  } else {
    history.overslept.store(0, relaxed);
  }
  const auto length_us = std::chrono::duration_cast<std::chrono::microseconds>(length).count();
  const std::uint32_t slot = history.samples.fetch_add(1, relaxed) % history.lengths_us.size();
  history.lengths_us[slot].store(std::min<std::int64_t>(length_us, UINT32_MAX), relaxed);
}

instant poller_spins_until(const poller_outlook& outlook) {
  if (outlook.mode == wait_mode::sleep) return at_once;
  if (outlook.next_duty <= outlook.now + tuning::least_sleep) return outlook.next_duty;
  return std::min(outlook.next_duty, outlook.expects_tasks_until);
}

bool attempt_backoff::is_worth_trying() {
  if (skips_ == 0) return true;
  --skips_;
  return false;
}

void attempt_backoff::note(bool succeeded) {
  failures_ = succeeded ? failures_ / 2 : std::min(failures_ + 1, most_failures_);
  skips_ = succeeded ? 0 : (1U << failures_) / 2 - 1;
}

duration spin_habit::allowance(wait_mode mode, bool is_promising) {
  if (mode == wait_mode::spin) return std::chrono::years(1);
  if (mode == wait_mode::sleep) return no_time;
  return is_promising || spins_.is_worth_trying() ? tuning::spin_window : no_time;
}

}  // namespace sluice::detail
