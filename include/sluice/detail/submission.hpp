#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "sluice/detail/demand.hpp"
#include "sluice/detail/typed_job.hpp"

namespace sluice::detail {

/// Room in the budgets that try_submit() takes before it moves anything into a job.
class SLUICE_API reservation {
 public:
  explicit reservation(runtime& gpu) : gpu_(gpu) {}
  reservation(const reservation&) = delete;
  reservation& operator=(const reservation&) = delete;
  ~reservation();

  /// False if submit() would sleep. A job that will fail at once needs no room.
  bool try_take(const job_kind& kind, std::span<argument> arguments, const job_options& options,
                bool depends);
  demand release() { return std::exchange(taken_, {}); }

 private:
  runtime& gpu_;
  demand taken_;
};

/// Takes over a new job. With a reservation it never sleeps.
SLUICE_API job_handle submit_job(runtime& gpu, job* record, reservation* reserved = nullptr);
/// As submit_job(), for a caller that will wait for the job at once. The job may have ended.
SLUICE_API job_handle submit_awaited_job(runtime& gpu, job* record);

/// Stands for an argument that was left out. A parameter pack cannot be followed by a default
/// source_site, so the overloads without job_options have a fixed number of parameters.
struct absent {};

template <std::size_t Index, class Reference>
struct numbered_reference {
  Reference value;
};

template <std::size_t Index, class Reference>
Reference reference_at(const numbered_reference<Index, Reference>& among) {
  return static_cast<Reference>(among.value);
}

template <class... Bases>
struct all_of : Bases... {};

// A std::tuple of nine references would take longer to compile than the job itself.
template <class Call, std::size_t... Given, std::size_t... All, class... Args>
auto apply_first(const Call& call, std::index_sequence<Given...> /*given*/,
                 std::index_sequence<All...> /*all*/, Args&&... args) {
  const all_of<numbered_reference<All, Args&&>...> all{{std::forward<Args>(args)}...};
  return call(detail::reference_at<Given>(all)...);
}

/// Calls `call` with the arguments that are not absent.
template <class Call, class... Args>
auto apply_given(const Call& call, Args&&... args) {
  constexpr std::size_t given = (std::size_t{0} + ... + std::size_t{!std::is_same_v<Args, absent>});
  return detail::apply_first(call, std::make_index_sequence<given>(),
                             std::index_sequence_for<Args...>(), std::forward<Args>(args)...);
}

template <class A>
argument describe_given(const A& given) {
  if constexpr (std::is_base_of_v<argument_base, A>) {
    return given.describe();
  } else {
    return {};
  }
}

template <class F>
concept not_options = !std::is_same_v<std::remove_cvref_t<F>, job_options>;

}  // namespace sluice::detail
