// Where runtime::copy() enters the compiled library.

#include <utility>

#include "jobs/common/thread_role.hpp"
#include "runtime/runtime_state.hpp"
#include "sluice/runtime.hpp"
#include "transfer/bulk_mover.hpp"

namespace sluice::detail {
namespace {

// Whether nothing that admission does could change how the copy goes.
bool may_skip_admission(scheduler& owner, const job_options& options) {
  return !options.has_dependencies() && !options.has_deadline() && !does_runtime_work() &&
         !owner.device().is_forked() && !owner.completion().callbacks().is_full();
}

job_handle try_inline_copy(runtime_state& state, const job_options& options, copy_order& order,
                           std::optional<copy_policy> policy) {
  scheduler& owner = *state.shared;
  if (order.pieces.size() != 1 || !may_skip_admission(owner, options)) return {};
  const shutdown_token token = owner.shutdown().token_for_new_work();
  if (!token) return {};
  state.note_work();
  return mover_of(owner).copy_inline(state.shared, options, order,
                                     policy.value_or(owner.options().copy_policy));
}

}  // namespace

job_handle submit_copy(runtime& gpu, const job_options& options, copy_order&& order,
                       std::optional<copy_policy> policy) {
  job_handle made = try_inline_copy(gpu.state(), options, order, policy);
  if (made.valid()) return made;
  return submit_job(gpu, new_copy(options, std::move(order), policy));
}

}  // namespace sluice::detail
