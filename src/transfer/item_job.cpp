// The job behind for_each_item(): its checks, its memory and its runners.

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "copy/staging_pool.hpp"
#include "jobs/admission/job_checks.hpp"
#include "sluice/items.hpp"
#include "transfer/item_runner.hpp"

namespace sluice {
namespace detail {
namespace {

void check_common_arguments(const std::vector<argument>& all) {
  for (std::size_t i = 0; i < all.size(); ++i) {
    const place where = all[i].where;
    if (where == place::value || where == place::device || where == place::foreign_device) continue;
    throw error(errc::invalid_argument,
                "argument " + std::to_string(i + 1) +
                    " is common to all items, so it must be a device_buffer or a device_span; "
                    "host memory for each item goes in in_each, out_each or inout_each");
  }
}

item_limits limits_of(scheduler& owner) {
  const runtime_options& options = owner.options();
  const demand limit = owner.device().limits().limit();
  const demand used = owner.device().limits().current().used;
  // Buffers may hold most of a budget for good. But crumbs are not worth starting with.
  const auto share = [](std::size_t whole, std::size_t taken) {
    return std::clamp(whole - std::min(taken, whole), whole / 64, whole / 4);
  };
  return {transfer_thread_cap({options.transfer_threads}, owner.cores(), 0),
          std::min({options.staging_bytes, share(limit.device_bytes, used.device_bytes),
                    share(limit.pinned_bytes, used.pinned_bytes)})};
}

class item_job final : public item_job_base {
 public:
  item_job(const job_options& options, item_order order)
      : item_job_base(options),
        work_(std::make_shared<item_work>(item_work{std::move(order)})),
        described_(work_->order.arguments) {
    borrows = true;
    // Two more, for the slabs.
    described_.resize(described_.size() + 2);
    arguments = described_;
  }

  void describe() override {
    const item_order& order = work_->order;
    check_batch(owner->device(), order.kind, order.shape);
    check_common_arguments(order.arguments);
    item_plan plan = plan_items(order, limits_of(*owner));
    described_.end()[-2] = {nullptr, plan.bytes(), access::out, place::pinned, true};
    described_.end()[-1] = {nullptr, plan.bytes(), access::out, place::device, true};
    work_->slab_bytes = plan.slab_bytes;
    runners_.resize(plan.runners);
    queue.open(std::move(plan.starts));
  }

  void provide(output_source& source) override {
    if (runners_.empty()) return;
    work_->pinned = source.take(memory_kind::pinned, described_.back().bytes);
    work_->device = source.take(memory_kind::device, described_.back().bytes);
    for (std::size_t i = 0; i < runners_.size(); ++i) {
      runners_[i] = std::make_unique<item_runner>(*this, work_, i);
    }
  }

  void begin() noexcept override {
    // One more, for this loop.
    active_ = runners_.size() + 1;
    for (std::unique_ptr<item_runner>& each : runners_) item_runner::start(std::move(each));
    leave();
  }

  bool interrupt(errc reason) noexcept override { return queue.stop(reason); }

  void leave() noexcept override {
    if (active_.fetch_sub(1, std::memory_order_acq_rel) == 1) end(queue.outcome());
  }

  void conclude(bool /*succeeded*/) noexcept override {
    runners_.clear();
    work_.reset();
  }

 private:
  std::shared_ptr<item_work> work_;
  std::vector<argument> described_;
  std::vector<std::unique_ptr<item_runner>> runners_;  // Until they start.
  std::atomic<std::size_t> active_{0};
};

}  // namespace

job* new_item_job(const job_options& options, item_order order) {
  return new item_job(options, std::move(order));
}

}  // namespace detail

std::size_t items_done(const job_handle& job) {
  const auto* const known = dynamic_cast<const detail::item_job_base*>(&job.record());
  if (known == nullptr) throw error(errc::invalid_argument, "only for_each_item() has items");
  return known->queue.items_done();
}

}  // namespace sluice
