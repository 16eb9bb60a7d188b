#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "jobs/dispatch/job_group.hpp"
#include "jobs/dispatch/replayer.hpp"
#include "jobs/dispatch/stream_pool.hpp"

namespace sluice::detail {

/// Whether the calling thread has a CUDA error pending. It must then launch nothing of that kind:
/// the job would take the blame, and the thread would lose its error.
bool has_thread_error(const device_context& device, const job_kind& kind);

/// The error for a launch that failed with that CUDA status.
error launch_error(device_context& device, int code);

/// Launches a batch kernel on the GPU, within an NVTX range if it has a name, and returns the
/// launch's error. The thread is bound, and has no error pending.
std::optional<error> launch_batch_kernel(device_context& device, const job_kind& kind,
                                         const batch_launch& batch, const std::string& name);

/// Puts a group's work on its stream: uploads, the jobs' functions, their graph or their one batch
/// kernel, and downloads. It waits for nothing. What fails is noted in the group. It is also what a
/// job_context refers to.
class launcher {
 public:
  launcher(const job_services& services, object_cache& cache, job_group& jobs)
      : services_(services), cache_(cache), jobs_(jobs) {}

  /// Comes first, once the jobs have started. For this and the next the thread is bound.
  void enqueue_uploads(stream_slot& slot);
  /// Calls each job's next stage.
  void enqueue_stage();
  bool has_stages_left() const;
  /// Returns the bytes enqueued: 0 if none need to be, or they have been.
  std::size_t enqueue_downloads();
  /// These two come once the stream is empty. The first leaves the results in the slab.
  void collect_results();
  void release_resources() noexcept;

  /// Whether the kernels reach the pinned slab themselves, so that it is not copied.
  bool is_mapped() const { return is_mapped_; }
  bool is_download_enqueued() const { return is_download_enqueued_; }

 private:
  friend class sluice::job_context;

  void choose_addresses();
  void join_rows();
  void find_graph();
  bool copies_slab() const;
  /// The arguments as the function sees them, unless the jobs are short ones.
  std::span<argument> given();
  job& first_started() const;
  job_resources& resources();
  std::optional<error> call_function(job& record, unsigned stage,
                                     const argument* arguments) noexcept;
  void call_each_function();
  void enqueue_once_for_all();
  void launch_batch();
  void run_batch_on_host(const std::byte* table);
  void enqueue_copy(void* to, const void* from, std::size_t bytes);
  void note(status result, const char* doing);

  const job_services& services_;
  object_cache& cache_;
  job_group& jobs_;
  stream_slot* slot_ = nullptr;
  job_resources resources_{services_.device, cache_, job_resources::holder::dispatch};
  replayer replayer_{services_.device, cache_};
  std::size_t rows_ = 1;
  std::vector<argument> all_rows_;  // The arguments of a dynamic batch.
  bool is_mapped_ = false;
  bool is_download_enqueued_ = false;
  bool is_repeat_asked_ = false;  // By the function that is being called.
};

}  // namespace sluice::detail
