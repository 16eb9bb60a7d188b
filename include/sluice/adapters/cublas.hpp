#pragma once

#include <cublas_v2.h>

#include <memory>
#include <string>

#include "sluice/error.hpp"
#include "sluice/job_context.hpp"

namespace sluice {

/// Throws errc::out_of_memory or errc::launch_failed for a cuBLAS call that failed. In a job
/// function, that fails the job.
inline void check_cublas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw error(status == CUBLAS_STATUS_ALLOC_FAILED ? errc::out_of_memory : errc::launch_failed,
              std::string("a cuBLAS call failed: ") + cublasGetStatusName(status));
}

namespace detail {

struct cublas_deleter {
  void operator()(cublasHandle_t handle) const noexcept { cublasDestroy(handle); }
};
using cublas_owner = std::unique_ptr<cublasContext, cublas_deleter>;

}  // namespace detail

/// A cuBLAS handle from the runtime's cache, set to the job's stream and to a workspace from the
/// pool. It is the job's until its function has returned for the last time. Each call puts its
/// pointer, math and atomics modes back to their defaults, so that no job inherits another's: call
/// it once in a job function.
inline cublasHandle_t cublas_handle(job_context job) {
  // What NVIDIA advises for Hopper, and what cuBLAS 13 takes there for each handle.
  constexpr std::size_t workspace_bytes = std::size_t{32} << 20;
  constexpr std::size_t handle_bytes = std::size_t{64} << 20;
  CUstream_st* const stream = job.stream();
  const auto make = [] {
    cublasHandle_t made = nullptr;
    check_cublas(cublasCreate(&made));
    return detail::cublas_owner(made);
  };
  cublasContext* const handle =
      job.cached<detail::cublas_owner>("", make, {handle_bytes, true}).get();
  // This also gives the handle its own workspace back, which serves if there is no other.
  check_cublas(cublasSetStream(handle, stream));
  if (const span<std::byte> room = job.try_workspace(workspace_bytes); !room.empty()) {
    check_cublas(cublasSetWorkspace(handle, room.data(), room.size()));
  }
  check_cublas(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST));
  check_cublas(cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH));
  check_cublas(cublasSetAtomicsMode(handle, CUBLAS_ATOMICS_NOT_ALLOWED));
  return handle;
}

}  // namespace sluice
