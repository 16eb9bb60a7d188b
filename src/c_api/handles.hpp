#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>

#include "c_api/boundary.hpp"
#include "sluice/runtime.hpp"

struct sluice_runtime {
  sluice::runtime gpu;
};

struct sluice_buffer {
  sluice::detail::block memory;
  std::size_t bytes;
  sluice::detail::place where;
};

struct sluice_job {
  sluice::job_handle handle;
  std::atomic<bool> has_callback{false};
};

namespace sluice::c_api {

/// A sluice_memory that has been checked.
struct located {
  std::byte* data;
  detail::place where;
  detail::block kept;  ///< Empty if the memory is borrowed.
};

/// The range of that length, if the memory is a file. Throws if it has no path.
std::optional<file_range> as_file(const sluice_memory& memory, std::size_t bytes,
                                  const std::string& name);
/// Throws unless the memory is well formed and, if it is a buffer, has `bytes` at its offset.
located locate(const sluice_memory& memory, std::size_t bytes, const std::string& name);

sluice_job_options read_job_options(const sluice_job_options* given);
job_options to_job_options(const sluice_job_options& asked);

/// Makes the handle of what `start` submits, given the runtime and the options.
template <class Start>
sluice_status start_job(sluice_runtime* runtime, const sluice_job_options* options,
                        sluice_job** job, const Start& start) noexcept {
  return create(job, [&] {
    // Made first, so that nothing can fail once the job is on its way.
    auto made = std::make_unique<sluice_job>();
    made->handle =
        start(required(runtime, "runtime").gpu, to_job_options(read_job_options(options)));
    return made.release();
  });
}

}  // namespace sluice::c_api
