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

[[gnu::hot]] job_handle try_inline_copy(runtime_state& state, const job_options& options,
                                        const lone_piece& only, std::optional<copy_policy> policy) {
  scheduler& owner = *state.shared;
  if (!may_skip_admission(owner, options)) return {};
  const shutdown_token token = owner.shutdown().token_for_new_work();
  if (!token) return {};
  state.note_work();
  return mover_of(owner).copy_inline(state.shared, options, only,
                                     policy.value_or(owner.options().copy_policy));
}

[[gnu::noinline]] copy_order order_of(const lone_piece& only) {
  copy_order order{.pieces = {only.piece}, .borrows = only.borrows};
  for (const shared_owner<void>* const each : only.kept) {
    if (each != nullptr) order.kept.push_back(*each);
  }
  return order;
}

}  // namespace

job_handle submit_copy(runtime& gpu, const job_options& options, copy_order&& order,
                       std::optional<copy_policy> policy) {
  lone_piece only{.borrows = order.borrows};
  if (order.pieces.size() == 1 && order.kept.size() <= only.kept.size()) {
    only.piece = order.pieces.front();
    for (std::size_t i = 0; i < order.kept.size(); ++i) only.kept.at(i) = &order.kept[i];
    job_handle made = try_inline_copy(gpu.state(), options, only, policy);
    if (made.valid()) return made;
  }
  return submit_job(gpu, new_copy(options, std::move(order), policy));
}

// After a pause, nearly all that a small copy adds to the driver's time is misses in the caches.
// What it runs is marked hot, which gathers it in a few pages (copy.small).
[[gnu::hot]] job_handle submit_copy(runtime& gpu, const job_options& options,
                                    const lone_piece& only, std::optional<copy_policy> policy) {
  job_handle made = try_inline_copy(gpu.state(), options, only, policy);
  if (made.valid()) return made;
  return submit_job(gpu, new_copy(options, order_of(only), policy));
}

}  // namespace sluice::detail
