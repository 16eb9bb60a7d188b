#include "sluice/runtime.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "driver/choice.hpp"
#include "jobs/common/exit_watch.hpp"
#include "runtime/kernel_registry.hpp"
#include "runtime/runtime_state.hpp"
#include "system/limits.hpp"
#include "transfer/bulk_mover.hpp"

namespace sluice {
namespace {

using namespace std::chrono_literals;
using detail::scheduler;

constexpr unsigned most_streams = 4096;
constexpr std::size_t anchor_count = 32;

void require(bool holds, const char* rule) {
  if (!holds) throw error(errc::invalid_argument, std::string("runtime_options: ") + rule);
}

runtime_options checked(runtime_options options) {
  require(options.max_jobs > 0, "max_jobs must be at least 1");
  require(options.cache_objects > 0, "cache_objects must be at least 1");
  require(options.streams > 0 && options.streams <= most_streams, "streams must be 1 to 4096");
  require(options.max_threads >= 2 && options.workers < options.max_threads,
          "max_threads must be at least 2, and more than workers");
  require(options.memory_patience >= 0ms && options.exit_grace >= 0ms,
          "memory_patience and exit_grace cannot be negative");
  for (const upstream_allocator* each : {&options.device_upstream, &options.pinned_upstream}) {
    require(!each->allocate == !each->deallocate, "an upstream needs both of its functions");
  }
  // Small enough to be added to any time.
  constexpr std::chrono::milliseconds century = 24h * 365 * 100;
  options.memory_patience = std::min(options.memory_patience, century);
  options.exit_grace = std::min(options.exit_grace, century);
  return options;
}

// Takes a step in the making of a runtime, which exit() waits for.
template <class Step>
auto before_exit(const runtime_options& options, const Step& step) try {
  const runtime_options valid = checked(options);
  const detail::exit_delay delay(valid.exit_grace);
  if (!delay) throw error(errc::shut_down, "the process is exiting");
  return step(valid);
} catch (const error&) {
  detail::let_exit_finish();
  throw;
}

runtime_options with_defaults(runtime_options options, unsigned cores) {
  if (options.workers == 0) {
    options.workers = std::min(std::clamp(cores * 3 / 4, 2U, 12U), options.max_threads - 1);
  }
  // On one core, a spinning thread keeps out the thread that it waits for.
  if (cores == 1 && options.wait == wait_mode::adaptive) options.wait = wait_mode::sleep;
  return options;
}

std::shared_ptr<scheduler> make_anchor(const std::shared_ptr<scheduler>& shared) {
  struct alignas(64) holder {
    std::shared_ptr<scheduler> held;
  };
  return {std::make_shared<holder>(holder{shared}), shared.get()};
}

std::unique_ptr<detail::runtime_state> make_state(const runtime_options& options,
                                                  std::shared_ptr<detail::driver> driver) {
  const unsigned cores = detail::usable_cores();
  auto state = std::make_unique<detail::runtime_state>();
  state->shared = std::shared_ptr<scheduler>(
      new scheduler(with_defaults(options, cores), std::move(driver), cores), scheduler::destroy);
  scheduler& made = *state->shared;
  while (state->anchors.size() < anchor_count) state->anchors.push_back(make_anchor(state->shared));
  if (made.device().on_gpu()) {
    const detail::bound_thread bound(made.device().driver());
    detail::preload_batch_kernels();
  }
  made.start(std::make_unique<detail::bulk_mover>(made));
  return state;
}

scheduler& usable_scheduler(const runtime& gpu) {
  scheduler& shared = *gpu.state().shared;
  shared.refuse_if_forked();
  return shared;
}

}  // namespace

runtime::runtime() : runtime(runtime_options()) {}

runtime::runtime(const runtime_options& options)
    : runtime(options, before_exit(options, detail::open_driver)) {}

runtime::runtime(const runtime_options& options, const detail::shared_owner<detail::driver>& driver)
    : state_(before_exit(options, [&](const runtime_options& valid) {
        return make_state(valid, driver).release();
      })) {}

runtime::~runtime() {
  if (state_->shared->device().is_forked() || detail::is_exiting()) {
    // Until then, jobs and callbacks may use this runtime and whatever is destroyed after it.
    detail::await_exit_hook();
    // Kept reachable, so that leak checkers do not report it.
    static std::atomic<detail::runtime_state*> left_behind{nullptr};
    state_->next_left_behind = left_behind.exchange(state_);
    return;
  }
  // Callbacks may use this runtime until close() returns.
  state_->shared->close();
  delete state_;
}

future<void> runtime::copy(const job_options& options, copy_list pieces, copy_options how) {
  return future<void>(detail::submit_copy(*this, options, std::move(pieces.order_), how.policy));
}

future<void> runtime::copy(copy_list pieces, copy_options how, source_site site) {
  return copy(job_options({}, site), std::move(pieces), how);
}

const device_info& runtime::device() const noexcept {
  return state_->shared->device().driver().traits().device;
}

runtime_statistics runtime::statistics() const { return usable_scheduler(*this).statistics(); }

std::optional<error> runtime::health() const {
  state_->shared->device().check_health();
  return state_->shared->shutdown().refusal();
}

void runtime::trim() {
  scheduler& shared = usable_scheduler(*this);
  const detail::exit_delay delay(shared.exit_grace());
  if (!delay) return;
  const auto may_go_on = [&] {
    return shared.device().limits().current().used.jobs == 0 && !detail::is_exiting();
  };
  shared.dispatching().cache().trim(may_go_on);
  shared.device().memory().trim(may_go_on);
}

bool runtime::shutdown(shutdown_mode mode, std::chrono::duration<double> limit) {
  // A callback may destroy this runtime meanwhile.
  const std::shared_ptr<scheduler> kept = usable_scheduler(*this).shared_from_this();
  return kept->shut_down(mode == shutdown_mode::cancel, detail::from_now(limit));
}

void runtime::preload_kernel(const void* kernel, int (*load)(const void*)) {
  scheduler& shared = usable_scheduler(*this);
  const detail::exit_delay delay(shared.exit_grace());
  if (!delay || !shared.device().on_gpu()) return;
  const detail::bound_thread bound(shared.device().driver());
  const auto result = static_cast<detail::status>(load(kernel));
  if (result != detail::status::ok) throw shared.device().call_failed(result, "loading a kernel");
}

}  // namespace sluice
