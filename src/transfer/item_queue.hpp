#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

#include "copy/copy_request.hpp"
#include "system/futex.hpp"

namespace sluice::detail {

/// Hands out the batches of for_each_item() in order, and knows how far they are done. Any thread
/// may use it, once it is open.
class item_queue {
 public:
  struct entry {
    std::size_t index = 0;
    std::size_t first = 0;
    std::size_t count = 0;
  };

  /// `starts` is that of an item_plan.
  void open(std::vector<std::size_t> starts);

  /// False for good once all have been taken, or after a stop or a failure.
  bool has_more();
  std::optional<entry> take();
  void finish(const entry& batch);
  /// For a batch that was taken. The first cause stays, and goes before that of a stop, which would
  /// promise that the later items are untouched.
  void fail(const error& cause);
  /// A stop with a cause of its own.
  void cut_short(const error& cause);
  /// Returns whether a batch will be left out.
  bool stop(errc reason) { return stop_.request(reason); }

  /// The acquire makes those items' results visible.
  std::size_t items_done() const { return items_done_.load(std::memory_order_acquire); }
  /// Once no batch will be finished any more: why not all were, and how far they got.
  std::optional<error> outcome() noexcept;

 private:
  bool is_open() const;  // Needs the lock.

  stop_switch stop_;
  std::atomic<std::size_t> items_done_{0};
  std::vector<std::size_t> starts_;

  brief_mutex mutex_;  // Guards all below.
  std::vector<bool> is_finished_;
  std::size_t next_ = 0;
  std::size_t first_unfinished_ = 0;
  std::optional<error> cause_;
  bool has_failed_ = false;
};

}  // namespace sluice::detail
