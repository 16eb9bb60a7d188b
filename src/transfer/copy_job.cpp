// The job behind runtime::copy().

#include <memory>
#include <utility>

#include "transfer/bulk_mover.hpp"
#include "transfer/checks.hpp"
#include "transfer/progress_job.hpp"

namespace sluice::detail {
namespace {

std::size_t bytes_in(const copy_order& order) {
  std::size_t total = 0;
  for (const copy_piece& each : order.pieces) {
    total = saturating_sum(
        total, reach_bytes(each.to.shape, filled_in({}, each.to.shape, each.element_bytes),
                           each.element_bytes));
  }
  return total;
}

class copy_job final : public progress_job {
 public:
  copy_job(const job_options& options, copy_order order, std::optional<copy_policy> policy)
      : progress_job(options),
        order_(std::move(order)),
        policy_(policy),
        total_bytes_(bytes_in(order_)) {
    borrows = order_.borrows;
  }
  copy_job(const copy_job&) = delete;
  copy_job& operator=(const copy_job&) = delete;
  ~copy_job() override { note_copy_let_go(); }

  void describe() override { check_copy(owner->device(), order_.pieces, *transfer_); }

  void begin() noexcept override {
    transfer_->policy = policy_.value_or(owner->options().copy_policy);
    transfer_->urgency = urgency;
    transfer_->done = [this](const std::optional<error>& cause) {
      // The destructor of a range that was moved in is user code, and may take long.
      const auto finish = [this, cause] { end_with_progress(cause); };
      if (!order_.owns_ranges || !owner->post(finish)) finish();
    };
    // This job may be gone before the call returns.
    mover_of(*owner).start(std::shared_ptr(transfer_));
  }

  bool interrupt(errc reason) noexcept override {
    return bulk_mover::stop(*owner, *transfer_, reason);
  }

  void conclude(bool /*succeeded*/) noexcept override {
    order_ = {};
    transfer_->boxes = std::vector<box_copy>();
  }

  copy_progress progress() const noexcept override {
    return {transfer_->valid_bytes.load(std::memory_order_acquire), total_bytes_};
  }

 private:
  copy_order order_;
  const std::optional<copy_policy> policy_;
  const std::size_t total_bytes_;
  const std::shared_ptr<copy_request> transfer_ = std::make_shared<copy_request>();
};

}  // namespace

job* new_copy(const job_options& options, copy_order order, std::optional<copy_policy> policy) {
  return new copy_job(options, std::move(order), policy);
}

}  // namespace sluice::detail
