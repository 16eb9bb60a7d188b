#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "sluice/arguments.hpp"
#include "sluice/copy.hpp"
#include "sluice/detail/standard.hpp"
#include "sluice/detail/submission.hpp"
#include "sluice/device_info.hpp"
#include "sluice/future.hpp"
#include "sluice/job_options.hpp"
#include "sluice/runtime_options.hpp"
#include "sluice/statistics.hpp"

namespace sluice {

namespace detail {
class driver;
struct runtime_state;
}  // namespace detail

enum class shutdown_mode {
  drain,   ///< Runs every job that was submitted.
  cancel,  ///< Cancels those that have not started.
};

/// Runs jobs on one GPU. Any number of threads may use it at once.
class SLUICE_API runtime {
 public:
  /// Throws errc::no_device or errc::invalid_argument. Making the streams waits for kernels that
  /// are running, so make the runtime early.
  explicit runtime();
  explicit runtime(const runtime_options& options);
  /// For tests: runs over `driver`.
  runtime(const runtime_options& options, const detail::shared_owner<detail::driver>& driver);
  runtime(const runtime&) = delete;
  runtime& operator=(const runtime&) = delete;
  /// Drains, unless a shutdown has run out of time before.
  ~runtime();

  /// Submits a job and returns its future. `function` is a callable that takes a stream and the
  /// arguments and enqueues work, or one of the forms in job_forms.hpp. An argument is in(...),
  /// out(...), inout(...), scratch<T>(n) or a plain value.
  ///
  /// Sleeps while a budget is full, except in a callback or job function, where the job is queued
  /// instead. It never calls `function` itself. Every failure goes to the future.
  template <class F, class... Args>
  [[nodiscard]] auto submit(const job_options& options, F&& function, Args&&... args) {
    return start(nullptr, options, std::forward<F>(function), std::forward<Args>(args)...);
  }

  /// As submit(), but returns nothing where that would sleep, and then moves from no argument.
  template <class F, class... Args>
  [[nodiscard]] auto try_submit(const job_options& options, F&& function, Args&&... args) {
    using record = detail::typed_job<std::decay_t<F>, detail::stored_argument<Args>...>;
    using result = std::optional<future<detail::result_of<detail::stored_argument<Args>...>>>;
    std::array<detail::argument, sizeof...(Args)> described{detail::describe_given(args)...};
    detail::reservation room(*this);
    const bool depends = (detail::stored_argument<Args>::depends || ...);
    if (!room.try_take(record::shared_kind, described, options, depends)) return result();
    return result(start(&room, options, std::forward<F>(function), std::forward<Args>(args)...));
  }

  /// As submit(...).get(), but cheaper for an ordinary job, which then wakes no worker.
  template <class F, class... Args>
  auto run(const job_options& options, F&& function, Args&&... args) {
    using record = detail::typed_job<std::decay_t<F>, detail::stored_argument<Args>...>;
    auto* const job = new record(options, std::forward<F>(function), std::forward<Args>(args)...);
    using result = future<detail::result_of<detail::stored_argument<Args>...>>;
    return result(detail::submit_awaited_job(*this, job)).get();
  }

  /// submit() with default options, for up to eight arguments.
  template <detail::not_options F, class A = detail::absent, class B = detail::absent,
            class C = detail::absent, class D = detail::absent, class E = detail::absent,
            class G = detail::absent, class H = detail::absent, class I = detail::absent>
  [[nodiscard]] auto submit(F&& function, A&& a = {}, B&& b = {}, C&& c = {}, D&& d = {},
                            E&& e = {}, G&& g = {}, H&& h = {}, I&& i = {},
                            source_site site = source_site::here()) {
    return detail::apply_given(
        [&]<class... All>(All&&... all) {
          return this->submit(job_options({}, site), std::forward<All>(all)...);
        },
        std::forward<F>(function), std::forward<A>(a), std::forward<B>(b), std::forward<C>(c),
        std::forward<D>(d), std::forward<E>(e), std::forward<G>(g), std::forward<H>(h),
        std::forward<I>(i));
  }

  /// try_submit() with default options, for up to eight arguments.
  template <detail::not_options F, class A = detail::absent, class B = detail::absent,
            class C = detail::absent, class D = detail::absent, class E = detail::absent,
            class G = detail::absent, class H = detail::absent, class I = detail::absent>
  [[nodiscard]] auto try_submit(F&& function, A&& a = {}, B&& b = {}, C&& c = {}, D&& d = {},
                                E&& e = {}, G&& g = {}, H&& h = {}, I&& i = {},
                                source_site site = source_site::here()) {
    return detail::apply_given(
        [&]<class... All>(All&&... all) {
          return this->try_submit(job_options({}, site), std::forward<All>(all)...);
        },
        std::forward<F>(function), std::forward<A>(a), std::forward<B>(b), std::forward<C>(c),
        std::forward<D>(d), std::forward<E>(e), std::forward<G>(g), std::forward<H>(h),
        std::forward<I>(i));
  }

  /// run() with default options, for up to eight arguments.
  template <detail::not_options F, class A = detail::absent, class B = detail::absent,
            class C = detail::absent, class D = detail::absent, class E = detail::absent,
            class G = detail::absent, class H = detail::absent, class I = detail::absent>
  auto run(F&& function, A&& a = {}, B&& b = {}, C&& c = {}, D&& d = {}, E&& e = {}, G&& g = {},
           H&& h = {}, I&& i = {}, source_site site = source_site::here()) {
    return detail::apply_given(
        [&]<class... All>(All&&... all) {
          return this->run(job_options({}, site), std::forward<All>(all)...);
        },
        std::forward<F>(function), std::forward<A>(a), std::forward<B>(b), std::forward<C>(c),
        std::forward<D>(d), std::forward<E>(e), std::forward<G>(g), std::forward<H>(h),
        std::forward<I>(i));
  }

  /// Copies between the device and the host or a file, or within the device, as a job. An end is a
  /// contiguous host range, a buffer, a device_span, a view or a file_range. Two views must have
  /// the same shape; anything else must have as many elements as the other end. Both ends are
  /// borrowed until the copy ends, but a source that is a temporary is moved in. Every failure goes
  /// to the future, and bad input fails before a byte moves. It may make a copy of up to 2 MiB
  /// before it returns. See also progress_of().
  template <class To, class From>
    requires(!std::is_same_v<std::remove_cvref_t<To>, copy_list>)
  future<void> copy(const job_options& options, To&& to, From&& from, copy_options how = {}) {
    if constexpr (detail::borrowed_ends<To, From>) {
      const detail::lone_piece only =
          detail::borrow_piece(std::forward<To>(to), std::forward<From>(from));
      return future<void>(detail::submit_copy(*this, options, only, how.policy));
    } else {
      copy_list only;
      only.add(std::forward<To>(to), std::forward<From>(from));
      return copy(options, std::move(only), how);
    }
  }
  future<void> copy(const job_options& options, copy_list pieces, copy_options how = {});

  /// copy() with default job options.
  template <detail::not_options To, class From>
    requires(!std::is_same_v<std::remove_cvref_t<To>, copy_list>)
  future<void> copy(To&& to, From&& from, copy_options how = {},
                    source_site site = source_site::here()) {
    return copy(job_options({}, site), std::forward<To>(to), std::forward<From>(from), how);
  }
  future<void> copy(copy_list pieces, copy_options how = {},
                    source_site site = source_site::here());

#ifdef __CUDACC__
  /// Loads __global__ functions now. CUDA otherwise loads each at its first launch, which waits
  /// for every running kernel. Batch kernels are loaded with the runtime.
  template <class... Kernels>
  void preload(Kernels*... kernels) {
    (preload_kernel(reinterpret_cast<const void*>(kernels),
                    [](const void* kernel) -> int {
                      cudaFuncAttributes attributes;
                      const cudaError_t status = cudaFuncGetAttributes(&attributes, kernel);
                      if (status != cudaSuccess) cudaGetLastError();
                      return status;
                    }),
     ...);
  }
#endif

  /// A job that ends once the caller's event has completed, for job_options::after() or then().
  /// It polls, and so holds no hardware queue. Leave the event alive and alone until it ends.
  future<void> when_done(CUevent_st* event, const job_options& options = job_options());
  /// Likewise, once the caller's stream is empty. Work that is added meanwhile counts too, and the
  /// stream must not begin a graph capture. The default stream is cudaStreamLegacy.
  future<void> when_idle(CUstream_st* stream, const job_options& options = job_options());

  const device_info& device() const noexcept;
  bool on_gpu() const noexcept { return device().back_end == back_end::cuda; }
  runtime_statistics statistics() const;
  /// Nothing while jobs can run; else errc::device_lost, shut_down or forked. It asks the driver,
  /// so it also finds a fault that no job has met yet.
  std::optional<error> health() const;

  /// Returns the pools' unused memory to the driver, on this thread, but for what jobs use
  /// meanwhile. Where the driver's release would stall the GPU, it returns memory only while no job
  /// is in flight. It destroys cached handles, plans and graphs too, if no job is in flight.
  void trim();

  /// Stops admitting jobs, and waits until all have ended and their callbacks have returned. At
  /// the time limit it cancels the jobs that have not started, ends those on the GPU with
  /// errc::deadline_exceeded, and returns false. Any thread may call it, any number of times; in
  /// a job function it does not wait.
  bool shutdown(shutdown_mode mode = shutdown_mode::drain,
                std::chrono::duration<double> limit = std::chrono::duration<double>::max());

  /// For the library's templates.
  detail::runtime_state& state() const noexcept { return *state_; }

 private:
  template <class F, class... Args>
  auto start(detail::reservation* room, const job_options& options, F&& function, Args&&... args) {
    using record = detail::typed_job<std::decay_t<F>, detail::stored_argument<Args>...>;
    auto* const job = new record(options, std::forward<F>(function), std::forward<Args>(args)...);
    return future<detail::result_of<detail::stored_argument<Args>...>>(
        detail::submit_job(*this, job, room));
  }

  void preload_kernel(const void* kernel, int (*load)(const void*));

  // Owned. A destructor that runs during exit() leaves it, since other threads may still call.
  detail::runtime_state* state_;
};

}  // namespace sluice
