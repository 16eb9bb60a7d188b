#include "sluice/job_context.hpp"

#include <utility>

#include "jobs/common/thread_role.hpp"
#include "jobs/dispatch/launcher.hpp"

namespace sluice {
namespace {

error not_in_replayed(const std::string& what) {
  return {errc::unsupported, "its function cannot be captured for replayed(): it calls " + what};
}

}  // namespace

CUstream_st* job_context::stream() const {
  if (on_gpu()) return launcher_->slot_->stream;
  const std::string& reason = launcher_->services_.device.driver().traits().device.fallback_reason;
  throw error(errc::unsupported, "it needs a CUDA stream, and the runtime is on the host back end" +
                                     (reason.empty() ? "" : " since " + reason) +
                                     "; the batch form runs on both");
}

bool job_context::on_gpu() const noexcept { return launcher_->services_.device.on_gpu(); }

std::size_t job_context::rows() const noexcept { return launcher_->rows_; }

void job_context::repeat() const {
  if (launcher_->jobs_.kind().is_replayed) throw not_in_replayed("repeat()");
  launcher_->is_repeat_asked_ = true;
}

void job_context::enqueue_on_host(std::function<void()> work) const {
  if (on_gpu()) {
    throw error(errc::unsupported, "enqueue_on_host() needs the host back end; launch a kernel");
  }
  const detail::status result = launcher_->services_.device.driver().enqueue_on_host(
      launcher_->slot_->stream, std::move(work));
  if (result != detail::status::ok)
    throw detail::launch_error(launcher_->services_.device, static_cast<int>(result));
}

void* job_context::allocate(std::size_t bytes) const {
  return launcher_->resources().scratch(bytes);
}

void job_context::recycle(const void* scratch_memory) const noexcept {
  launcher_->resources().recycle(scratch_memory);
}

span<std::byte> job_context::workspace(std::size_t bytes) const {
  return launcher_->resources().workspace(bytes, true);
}

span<std::byte> job_context::try_workspace(std::size_t bytes) const {
  return launcher_->resources().workspace(bytes, false);
}

job_context::owner& job_context::local(std::type_index type) const {
  if (launcher_->jobs_.kind().is_replayed) {
    throw not_in_replayed("per_stream(), and a graph runs on any stream; use cached()");
  }
  return launcher_->slot_->locals[type];
}

void* job_context::take_cached(std::type_index type, std::string_view key,
                               const std::function<owner()>& make, cache_options how) const {
  const detail::object_cache::key wanted(type, key);
  detail::job_resources& resources = launcher_->resources();
  const detail::job& user = detail::this_thread_role.function->record;
  if (void* const found = resources.find(wanted, user)) return found;
  detail::object_cache::loan taken = launcher_->cache_.try_take(wanted);
  if (!taken) {
    detail::replayer& replays = launcher_->replayer_;
    // What another job of this dispatch has does not come back before this job ends, nor what
    // another graph keeps for itself before that is evicted.
    const bool may_wait =
        !resources.has(wanted) && (replays.capturing() == nullptr || how.is_free_once_enqueued);
    const auto take = [&] {
      taken = launcher_->cache_.take(wanted, how.device_bytes, may_wait, make);
    };
    // Making an object may wait for the GPU, and must not be repeated by every replay.
    replays.capturing() != nullptr ? replays.outside_capture(take) : take();
  }
  return resources.keep(std::move(taken), user, how.is_free_once_enqueued);
}

}  // namespace sluice
