#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "sluice/future.hpp"

namespace sluice {

namespace detail {

/// Numbers of jobs, in the order in which they ended.
class SLUICE_API completion_queue {
 public:
  completion_queue();
  void watch(job& record, std::size_t index);
  std::optional<std::size_t> pop(std::chrono::steady_clock::time_point limit);

 private:
  struct state;
  std::shared_ptr<state> state_;  // Shared with the jobs, which may end after the queue.
};

}  // namespace detail

/// Gives back jobs in the order in which they end. One thread uses it at a time. Destroying it
/// drops the futures that it still holds.
template <class T = void>
class job_set {
 public:
  struct finished {
    std::size_t index;  ///< What add() returned.
    future<T> job;      ///< Has ended; get() does not block.
  };

  /// Returns the number of jobs added before this one.
  std::size_t add(future<T> job) {
    detail::job& record = job.handle().record();
    const auto added = jobs_.emplace(added_, std::move(job)).first;
    try {
      ended_.watch(record, added_);
    } catch (...) {
      jobs_.erase(added);
      throw;
    }
    return added_++;
  }

  std::size_t size() const { return jobs_.size(); }
  bool empty() const { return jobs_.empty(); }

  /// Waits for whichever job ends next. Returns nothing only if the set is empty. Meanwhile this
  /// thread may copy out the results of the set's jobs; it runs none of their code.
  std::optional<finished> next() {
    return next_until(std::chrono::steady_clock::time_point::max());
  }
  /// Also returns nothing if no job ends in time. A limit of zero polls.
  std::optional<finished> next_for(std::chrono::duration<double> limit) {
    return next_until(detail::from_now(limit));
  }
  std::optional<finished> next_until(std::chrono::steady_clock::time_point limit) {
    if (empty()) return std::nullopt;
    const std::optional<std::size_t> index = ended_.pop(limit);
    if (!index) return std::nullopt;
    return finished{*index, std::move(jobs_.extract(*index).mapped())};
  }

  /// Cancels the jobs that have not started. They stay in the set, and come back with an error.
  void cancel() {
    for (const auto& entry : jobs_) entry.second.cancel();
  }

 private:
  detail::completion_queue ended_;
  std::unordered_map<std::size_t, future<T>> jobs_;
  std::size_t added_ = 0;
};

}  // namespace sluice
