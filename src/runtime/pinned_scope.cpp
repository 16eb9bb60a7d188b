#include <memory>
#include <utility>

#include "runtime/runtime_state.hpp"
#include "sluice/pinning.hpp"
#include "sluice/runtime.hpp"
#include "transfer/bulk_mover.hpp"
#include "transfer/quiet_moment.hpp"

namespace sluice {
namespace {

using detail::pinning;

/// It takes no place in the budget, which the jobs that it waits for may need, and a shutdown does
/// not refuse it.
class unpin_job final : public detail::job_of<void> {
 public:
  unpin_job(detail::scheduler& of, source_site from)
      : job_of<void>(unpin_kind, job_options("unpin", from)) {
    owner = of.shared_from_this();
    borrows = true;
    detail::start(*this);
  }

  void conclude(bool /*succeeded*/) noexcept override {}
  void succeed() noexcept { owner->completion().announce(*this, nullptr); }

 private:
  static inline detail::job_kind unpin_kind{};
};

}  // namespace

pinned_scope::pinned_scope(runtime& gpu, const void* data, std::size_t bytes, pin_time when) {
  detail::scheduler& owner = *gpu.state().shared;
  owner.refuse_if_forked();
  const std::uintptr_t begin = detail::number_of(data);
  if ((data == nullptr && bytes != 0) || bytes > UINTPTR_MAX - begin) {
    throw error(errc::invalid_argument, "the memory to pin is null, or its size overflows");
  }
  pinning_ = std::make_shared<pinning>(owner, begin, bytes);
  if (when == pin_time::now) {
    pinning_->pin();
  } else if (const detail::shutdown_token token = owner.shutdown().token()) {
    detail::mover_of(owner).pin_on_reuse(pinning_);
  }
}

pinned_scope::~pinned_scope() {
  if (pinning_) pinning_->close();
}

bool pinned_scope::is_pinned() const { return pinning_ && pinning_->is_pinned(); }

future<void> pinned_scope::release(source_site site) {
  if (!pinning_) throw error(errc::invalid_argument, "the pinned_scope has ended already");
  detail::scheduler& owner = pinning_->owner();
  auto* const record = new unpin_job(owner, site);
  job_handle handle(record);
  detail::when_quiet(owner, detail::long_patience, [scope = std::move(pinning_), record, handle] {
    scope->close();
    record->succeed();
  });
  return future<void>(std::move(handle));
}

void pinned_scope::release_and_destroy(std::shared_ptr<void> memory) noexcept {
  if (!pinning_) return;
  detail::scheduler& owner = pinning_->owner();
  detail::when_quiet(owner, detail::long_patience,
                     [scope = std::move(pinning_), memory = std::move(memory)] { scope->close(); });
}

}  // namespace sluice
