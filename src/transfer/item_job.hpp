#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "jobs/dispatch/custom_job.hpp"
#include "system/core_spread.hpp"
#include "transfer/item_runner.hpp"

namespace sluice::detail {

/// The job behind for_each_item(): its checks, its memory and its runners.
class item_job final : public custom_job {
 public:
  item_job(const job_options& options, item_order order);

  void describe() override;
  void provide(output_source& source) override;
  void conclude(bool succeeded) noexcept override;
  bool interrupt(errc reason) noexcept override;
  void promote(unsigned to_nesting) noexcept override;
  bool serve() noexcept override;

  // The rest is for its runners.

  enum class stream_answer : unsigned char { granted, queued, no_batch_left };

  /// After `queued`, the claim's task is posted once it has a stream or may need none any more.
  stream_answer ask_for_stream(stream_claim& claim, unsigned with_nesting);
  std::optional<item_queue::entry> take_batch();
  /// Each runner calls it once, when no batch is left and it will touch the items no more.
  void leave() noexcept;

  item_queue queue;
  core_spread cores;  ///< Of the runners that are on workers.

 private:
  void begin() noexcept override;
  bool has_batch_left();
  void release_waiting_runners() noexcept;
  void count_down() noexcept;

  std::shared_ptr<item_work> work_;
  std::vector<argument> described_;
  std::atomic<std::size_t> active_{0};

  // Guards the making of the runners. It also sees to it that none starts to wait for a stream
  // after release_waiting_runners() has looked.
  std::mutex mutex_;
  std::deque<item_runner> runners_;
};

}  // namespace sluice::detail
