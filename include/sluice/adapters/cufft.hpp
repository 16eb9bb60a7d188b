#pragma once

#include <cufft.h>

#include <array>
#include <cstddef>
#include <initializer_list>
#include <string>

#include "sluice/error.hpp"
#include "sluice/job_context.hpp"

namespace sluice {

/// Throws errc::out_of_memory or errc::launch_failed for a cuFFT call that failed. In a job
/// function, that fails the job.
inline void check_cufft(cufftResult result, const char* call = "a cuFFT call") {
  if (result == CUFFT_SUCCESS) return;
  throw error(result == CUFFT_ALLOC_FAILED ? errc::out_of_memory : errc::launch_failed,
              std::string(call) + " failed with cufftResult " + std::to_string(result));
}

namespace detail {

struct cufft_shape {
  long long type;
  long long batch;
  long long rank;
  std::array<long long, 3> sizes;
};

class cufft_owner {
 public:
  explicit cufft_owner(cufft_shape shape) : cufft_owner() {
    check_cufft(cufftSetAutoAllocation(plan, 0), "cufftSetAutoAllocation");
    check_cufft(cufftMakePlanMany64(plan, static_cast<int>(shape.rank), shape.sizes.data(), nullptr,
                                    1, 0, nullptr, 1, 0, static_cast<cufftType>(shape.type),
                                    shape.batch, &work_bytes),
                "cufftMakePlanMany64");
  }
  cufft_owner(const cufft_owner&) = delete;
  cufft_owner& operator=(const cufft_owner&) = delete;
  ~cufft_owner() { cufftDestroy(plan); }

  cufftHandle plan = 0;
  std::size_t work_bytes = 0;

 private:
  cufft_owner() { check_cufft(cufftCreate(&plan), "cufftCreate"); }
};

}  // namespace detail

/// A cuFFT plan from the runtime's cache, for `batch` packed transforms of one to three `sizes`,
/// the slowest dimension first. It is set to the job's stream and to a work area from the pool,
/// and is the job's until its function has returned for the last time.
///
///     cufftExecC2C(sluice::cufft_plan(job, CUFFT_C2C, {x.size()}), x.data(), x.data(), direction);
inline cufftHandle cufft_plan(job_context job, cufftType type,
                              std::initializer_list<std::size_t> sizes, std::size_t batch = 1) {
  // An allowance for its twiddle factors, whose size cuFFT does not tell.
  constexpr std::size_t plan_bytes = std::size_t{1} << 20;
  detail::cufft_shape shape{type, static_cast<long long>(batch), 0, {}};
  bool is_valid = batch != 0 && sizes.size() != 0 && sizes.size() <= shape.sizes.size();
  for (const std::size_t size : sizes) {
    is_valid = is_valid && size != 0;
    if (is_valid) shape.sizes[shape.rank++] = static_cast<long long>(size);
  }
  if (!is_valid) {
    throw error(errc::invalid_argument,
                "a cuFFT plan has one, two or three sizes, and none of them or its batch is 0");
  }
  CUstream_st* const stream = job.stream();
  const auto make = [&shape] { return detail::cufft_owner(shape); };
  const auto& owner = job.cached<detail::cufft_owner>(shape, make, {plan_bytes, true});
  check_cufft(cufftSetStream(owner.plan, stream), "cufftSetStream");
  if (owner.work_bytes != 0) {
    check_cufft(cufftSetWorkArea(owner.plan, job.workspace(owner.work_bytes).data()),
                "cufftSetWorkArea");
  }
  return owner.plan;
}

}  // namespace sluice
