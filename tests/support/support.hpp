#pragma once

#include <gtest/gtest.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "sluice/sluice.hpp"

namespace sluice {
inline std::ostream& operator<<(std::ostream& out, errc code) { return out << to_string(code); }
}  // namespace sluice

namespace sluice::testing {

using words = std::vector<std::uint32_t>;

/// The host back end, with few streams.
runtime_options on_host();

/// Holds threads until it is opened, and counts those that came.
class gate {
 public:
  /// Waits for the threads that it has let go to be out of pass().
  ~gate();

  void pass();
  void open();
  void await_arrivals(std::size_t count);
  std::size_t arrivals();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t arrivals_ = 0;
  std::size_t departures_ = 0;
  bool is_open_ = false;
};

/// Waits for a condition that nothing signals. False only after a time that means a hang.
bool eventually(const std::function<bool()>& condition);

/// The sluice::error that `action` throws, if any.
std::optional<error> error_from(const std::function<void()>& action);
/// Waits for the job. Nothing if it succeeded.
std::optional<error> error_of(const job_handle& job);
std::optional<errc> code_of(const job_handle& job);
/// Succeeds if `failure` has that code and its message has `text`.
::testing::AssertionResult is_error(const std::optional<error>& failure, errc code,
                                    const std::string& text = {});
/// Succeeds if no job and no byte is in use, in the pools or in the budget.
::testing::AssertionResult holds_nothing(const runtime& gpu);

words sample_words(std::size_t count, std::uint32_t seed = 1);
SLUICE_KERNEL inline std::uint32_t transformed(std::uint32_t word) { return word * 3 + 1; }
words all_transformed(words input);

/// Applies transformed() in the batch form.
struct transform_batch {
  SLUICE_KERNEL void operator()(lanes threads, span<std::uint32_t> data) const {
    for (const std::size_t i : threads.over(data.size())) data[i] = transformed(data[i]);
  }
};

/// Applies transformed() as an ordinary job of the host back end, once `wait_for` lets it.
struct transform_on_host {
  void operator()(job_context job, span<std::uint32_t> data) const;

  gate* wait_for = nullptr;
};

/// A job of the host back end whose kernel does nothing but pass a gate.
struct hold_on_host {
  template <class... Ignored>
  void operator()(job_context job, Ignored... /*arguments*/) const {
    job.enqueue_on_host([held_by = wait_for] { held_by->pass(); });
  }

  gate* wait_for;
};

struct do_nothing {
  template <class... Ignored>
  void operator()(job_context /*job*/, Ignored... /*arguments*/) const {}
};

}  // namespace sluice::testing
