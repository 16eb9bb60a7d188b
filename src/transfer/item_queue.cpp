#include "transfer/item_queue.hpp"

#include <utility>

#include "transfer/progress_job.hpp"

namespace sluice::detail {

void item_queue::open(std::vector<std::size_t> starts) {
  starts_ = std::move(starts);
  is_finished_.assign(starts_.size() - 1, false);
}

bool item_queue::is_open() const {
  return !cause_ && next_ != is_finished_.size() && !stop_.is_requested();
}

bool item_queue::has_more() {
  const std::lock_guard lock(mutex_);
  return is_open();
}

std::optional<item_queue::entry> item_queue::take() {
  const std::lock_guard lock(mutex_);
  const bool is_last = next_ + 1 == is_finished_.size();
  if (!is_open() || (is_last && !stop_.commit())) return std::nullopt;
  const std::size_t index = next_++;
  return entry{index, starts_[index], starts_[index + 1] - starts_[index]};
}

void item_queue::finish(const entry& batch) {
  const std::lock_guard lock(mutex_);
  is_finished_[batch.index] = true;
  while (first_unfinished_ < next_ && is_finished_[first_unfinished_]) ++first_unfinished_;
  items_done_.store(starts_[first_unfinished_], std::memory_order_release);
}

void item_queue::fail(const error& cause) {
  const std::lock_guard lock(mutex_);
  // So that a later stop() promises nothing.
  stop_.commit();
  if (!std::exchange(has_failed_, true)) cause_ = cause;
}

void item_queue::cut_short(const error& cause) {
  const std::lock_guard lock(mutex_);
  if (is_open() && stop_.commit()) cause_ = cause;
}

std::optional<error> item_queue::outcome() noexcept {
  const std::lock_guard lock(mutex_);
  if (!cause_ && stop_.commit()) return std::nullopt;
  return with_how_far(cause_ ? *cause_ : stop_.cause(), items_done(), starts_.back(),
                      "items are done");
}

}  // namespace sluice::detail
