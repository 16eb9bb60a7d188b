#include "executor/shutdown_gate.hpp"

namespace sluice::detail {

[[gnu::hot]] shutdown_token shutdown_gate::token_for_new_work() {
  shutdown_token made = token();
  return is_open() ? std::move(made) : shutdown_token();
}

shutdown_token shutdown_gate::token() {
  if ((count_.fetch_add(1) & closed) == 0) return shutdown_token(this);
  count_.fetch_sub(1);
  return {};
}

[[gnu::hot]] void shutdown_gate::take_back() noexcept {
  count_.fetch_sub(1);
  if (is_open()) return;
  std::unique_lock lock(mutex_);
  changed_.notify_all();
  call_if_closing(lock);
}

bool shutdown_gate::wait_until_drained(std::size_t own, instant limit) {
  std::unique_lock lock(mutex_);
  held_by_waiters_ += own;
  changed_.notify_all();
  // A thread that holds no token waits for the other waiters' tokens too.
  const auto is_drained = [&] {
    // Once it is closed, the rest of the count is of refusals, which wake nobody.
    const std::size_t count = count_.load();
    return (count & closed) != 0 || count <= (own > 0 ? held_by_waiters_ : 0);
  };
  bool drained = true;
  if (limit == never) {
    changed_.wait(lock, is_drained);
  } else {
    drained = changed_.wait_until(lock, limit, is_drained);
  }
  held_by_waiters_ -= own;
  return drained;
}

void shutdown_gate::close() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return try_close(); });
}

void shutdown_gate::close_later(std::function<void()> on_closed) {
  std::unique_lock lock(mutex_);
  on_closed_ = std::move(on_closed);
  call_if_closing(lock);
}

bool shutdown_gate::try_close() {
  std::size_t none = 0;
  return count_.compare_exchange_strong(none, closed);
}

void shutdown_gate::call_if_closing(std::unique_lock<std::mutex>& lock) {
  if (!on_closed_ || !try_close()) return;
  const std::function<void()> on_closed = std::exchange(on_closed_, nullptr);
  lock.unlock();
  on_closed();
}

}  // namespace sluice::detail
