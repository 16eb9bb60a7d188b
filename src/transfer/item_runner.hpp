#pragma once

#include <memory>
#include <optional>

#include "driver/checked_calls.hpp"
#include "jobs/scheduler.hpp"
#include "transfer/item_batch.hpp"
#include "transfer/item_plan.hpp"
#include "transfer/item_queue.hpp"

namespace sluice::detail {

class item_job;

/// What the runners of one for_each_item() share. It lasts as long as the GPU may use any of it.
struct item_work {
  item_order order;
  block pinned{};
  block device{};
  std::size_t slab_bytes = 0;
  unsigned runners = 0;
  bool is_long = false;  ///< As item_plan::is_long().
};

/// Takes its job's batches until there are none. While the GPU works on one, it copies out the
/// batch before and fills that slab with the batch after. As long as the GPU keeps up, one worker
/// does all that and wakes no other, and the slabs stay in its core's cache.
///
/// It takes a batch only while it has a stream, so that every batch that is taken is launched.
class item_runner final : private task {
 public:
  explicit item_runner(item_job& of);

  /// It will use the `index`th pair of slabs. The caller holds a shutdown token.
  void start(std::shared_ptr<const item_work> work, std::size_t index) noexcept;

  // Any thread may call these, at any time.

  /// As stream_pool::promote().
  void promote(unsigned nesting) noexcept;
  /// Has it look again whether it needs a stream, if it waits for one.
  void stop_waiting() noexcept;
  /// Takes one turn on the calling thread, if it is parked. Returns whether it was.
  bool serve() noexcept;

 private:
  struct slot {
    std::optional<item_batch> batch;
    item_queue::entry items;
  };

  next_step work() noexcept override;
  next_step poll(instant now) noexcept override;
  // There may be more runners than workers, and all should start at once (expert.tiny). But many
  // short jobs must not get threads of their own.
  bool keeps_worker() const noexcept override { return work_->is_long; }

  void settle_on_core();
  void fill_next();
  void launch();
  bool has_ended(instant now);
  bool ends_soon();
  instant next_poll(instant now) const;
  void abandon();
  void finish(slot& ended);
  next_step retire();

  item_job& job_;
  scheduler& owner_;
  stream_pool& streams_;
  stream_claim stream_;
  // From start() until it retires.
  job_handle kept_;
  shutdown_token token_;
  std::shared_ptr<const item_work> work_;
  std::size_t index_ = 0;
  slot even_;
  slot odd_;

  // A slot goes through these three in turn. Never are all of them set.
  slot* filled_ = nullptr;
  slot* running_ = nullptr;
  slot* ended_ = nullptr;
  item_grid grid_;
  instant launched_at_;
  instant waiting_since_;
  query_tally queries_;
  bool has_asked_ = false;
  bool has_settled_ = false;
  bool is_abandoned_ = false;
  bool has_left_ = false;
};

}  // namespace sluice::detail
