#pragma once

#include <array>
#include <memory>

#include "jobs/dispatch/custom_job.hpp"
#include "jobs/scheduler.hpp"
#include "transfer/item_batch.hpp"
#include "transfer/item_plan.hpp"
#include "transfer/item_queue.hpp"

namespace sluice::detail {

/// What the runners of one for_each_item() share. It lasts as long as the GPU may use any of it.
struct item_work {
  item_order order;
  block pinned{};
  block device{};
  std::size_t slab_bytes = 0;
};

/// The job that runners belong to.
class item_job_base : public custom_job {
 public:
  using custom_job::custom_job;

  /// Each runner calls it once, when it will touch the items no more.
  virtual void leave() noexcept = 0;

  item_queue queue;
};

/// Takes batches from the queue until that has none. While the GPU works on one, it copies out the
/// batch before and fills that slab with the batch after. As long as the GPU keeps up, one worker
/// does all that and wakes no other, and the slabs stay in its core's cache (expert.tiny).
class item_runner final : private task {
 public:
  /// It uses the `index`th pair of slabs.
  item_runner(item_job_base& of, std::shared_ptr<const item_work> work, std::size_t index);

  /// The caller holds a shutdown token. The runner deletes itself in the end.
  static void start(std::unique_ptr<item_runner> runner) noexcept;

 private:
  struct slot {
    item_batch batch;
    item_queue::entry items{};
  };

  next_step work() noexcept override;
  next_step poll(instant now) noexcept override;

  void fill_next();
  void launch();
  /// Asks the driver, and gives up the stream if the running batch has ended.
  bool has_ended(instant now);
  bool ends_soon();
  instant next_poll(instant now) const;
  void abandon();
  void finish(slot& ended);
  next_step retire();

  item_job_base& job_;
  scheduler& owner_;
  const std::shared_ptr<const item_work> work_;
  std::array<slot, slabs_for_each_runner> slots_;
  stream_claim stream_{*this, &job_};
  job_handle kept_;
  shutdown_token token_;

  // A slot goes through these three in turn. Never are all of them set.
  slot* filled_ = nullptr;
  slot* running_ = nullptr;
  slot* ended_ = nullptr;
  instant enqueued_at_;
  unsigned failed_queries_ = 0;
  bool is_abandoned_ = false;
  bool has_left_ = false;
};

}  // namespace sluice::detail
