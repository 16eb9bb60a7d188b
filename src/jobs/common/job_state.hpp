#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "sluice/detail/job.hpp"
#include "system/clock.hpp"

// The bits of job::state, which see to it that exactly one thread ends a job: the one that sets
// `ending`, or the runtime once it has set `started`, or while it holds `claimed`.

namespace sluice::detail {

/// Why a job is ended before it starts.
enum class stop_reason : std::uint32_t {
  cancelled = 1 << 5,
  deadline = 1 << 6,
  // These are for a job that a job function waits for.
  no_thread = 1 << 7,
  no_stream = 1 << 8,
  after_its_waiter = 1 << 9,
};

namespace job_state {
inline constexpr std::uint32_t done = job::done;
inline constexpr std::uint32_t has_sleepers = 1 << 1;
/// The runtime is using the job's arguments. A request to stop waits until it lets go.
inline constexpr std::uint32_t claimed = 1 << 2;
inline constexpr std::uint32_t started = 1 << 3;
inline constexpr std::uint32_t ending = 1 << 4;
inline constexpr std::uint32_t stop_requests = 0x1f << 5;  ///< A bit for each stop_reason.
}  // namespace job_state

job_handle share(job& record) noexcept;

/// False if the job has been stopped.
bool claim(job& record) noexcept;
/// Lets go of a claim, if there is one. False if a stop was requested meanwhile: the caller must
/// then end the job.
bool try_release_claim(job& record) noexcept;
/// False if the job has been stopped. Afterwards it cannot be.
bool start(job& record) noexcept;

enum class stop_answer {
  has_ended,
  has_started,
  left_to_claimant,
  caller_must_end,
};
stop_answer request_stop(job& record, stop_reason reason) noexcept;

/// Sleeps until the job is done, or `limit`. Returns whether it is.
bool sleep_until_done(job& record, instant limit) noexcept;

/// Listeners that run user code, linked through listener::next.
class callback_list {
 public:
  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }
  void push(listener& added);
  /// Moves all of `more` to the end.
  void append(callback_list& more);
  /// Null if there is none.
  listener* pop();

 private:
  listener* first_ = nullptr;
  listener* last_ = nullptr;
  std::size_t size_ = 0;
};

/// False if it is too late, since the job has ended.
bool add_listener(job& record, listener& who) noexcept;
/// Marks the job done, wakes its waiters and tells its listeners, but for those with user code,
/// which it adds to `callbacks`. `cause` is null for success.
void publish(job& record, const error* cause, callback_list& callbacks) noexcept;

/// `job "name" submitted at file:line`.
std::string job_label(std::string_view name, source_site site);
inline std::string job_label(const job& record) { return job_label(record.name, record.site); }

}  // namespace sluice::detail
