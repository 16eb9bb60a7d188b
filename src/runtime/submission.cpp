// Where the header templates enter the compiled library.

#include "sluice/detail/submission.hpp"

#include <optional>
#include <utility>

#include "jobs/common/thread_role.hpp"
#include "jobs/function_wait.hpp"
#include "runtime/runtime_state.hpp"
#include "sluice/runtime.hpp"

namespace sluice::detail {

job_handle submit_job(runtime& gpu, job* record, reservation* reserved) {
  job_handle handle(record);
  runtime_state& state = gpu.state();
  record->owner = state.anchors[thread_number() % state.anchors.size()];
  state.note_work();
  record->owner->admitting().admit(
      *record, reserved != nullptr ? std::optional(reserved->release()) : std::nullopt);
  return handle;
}

job_handle submit_awaited_job(runtime& gpu, job* record) {
  const job* const outer = std::exchange(this_thread_role.awaited, record);
  job_handle handle = submit_job(gpu, record);
  const bool was_set_aside = std::exchange(this_thread_role.awaited, outer) == nullptr;
  if (!was_set_aside) return handle;
  dispatch& own = *dispatcher::dispatch_of(*record);
  if (is_in_job_function()) {
    // If that job's function waits in turn, so does the one that this thread is in.
    const function_wait wait;
    own.serve_own(*record);
  } else {
    own.serve_own(*record);
  }
  return handle;
}

bool reservation::try_take(const job_kind& kind, std::span<argument> arguments,
                           const job_options& options, bool depends) {
  const std::optional<demand> taken = gpu_.state().shared->admitting().try_reserve(
      kind, arguments, options.urgency(), depends || options.has_dependencies());
  taken_ = taken.value_or(demand{});
  return taken.has_value();
}

reservation::~reservation() {
  if (taken_ != demand{}) gpu_.state().shared->device().limits().give(taken_);
}

block allocate_block(runtime& gpu, memory_kind kind, std::size_t bytes) {
  try {
    return gpu.state().shared->admitting().make_block(kind, bytes);
  } catch (const error&) {
    let_exit_finish();
    throw;
  }
}

}  // namespace sluice::detail
