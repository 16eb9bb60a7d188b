#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "copy/copy_request.hpp"
#include "jobs/scheduler.hpp"
#include "sluice/detail/copy_ends.hpp"

namespace sluice::detail {

/// Every copy's job calls it when it is destroyed.
void note_copy_let_go() noexcept;

/// Small copies that the submitting thread makes itself, since waking another takes longer than
/// they do. After a pause the CPU's caches are cold, and even admitting a job takes half as long as
/// the copy. So the copy is enqueued first, and its job is made while it crosses the link.
///
/// A copy that is held up, as by another on the link, is left to the workers. Any thread may use
/// this, while it holds a shutdown token.
class inline_copies {
 public:
  /// A piece that has been checked.
  struct plan {
    box_copy box;
    copy_direction way = copy_direction::to_device;
    bool is_staged = false;
  };

  /// Makes the streams, or throws. It stages no more than `ring_bytes` for one copy.
  inline_copies(scheduler& owner, std::size_t ring_bytes);
  inline_copies(const inline_copies&) = delete;
  inline_copies& operator=(const inline_copies&) = delete;
  ~inline_copies();

  /// Whether the piece suits, and is free of faults: those are for an ordinary job to report. The
  /// thread is bound.
  bool plan_for(const copy_piece& piece, plan& planned) const;
  /// Makes the copy, and shares what `only` keeps. Returns no job, with nothing done, if it has no
  /// stream or memory free. The thread is bound.
  job_handle copy(const std::shared_ptr<scheduler>& owner, const job_options& options,
                  const lone_piece& only, const plan& planned);

 private:
  class lane;
  class lane_job;

  /// Gives back the memory that the lanes share out.
  struct release_memory {
    void operator()(std::byte* memory) const noexcept;

    device_context& device;
  };

  scheduler& owner_;
  const std::size_t most_bytes_;
  std::unique_ptr<std::byte, release_memory> memory_;
  std::vector<std::unique_ptr<lane>> lanes_;
};

}  // namespace sluice::detail
