#include "driver/host/host_stream.hpp"

#include <utility>

#include "sluice/error.hpp"
#include "system/threads.hpp"

namespace sluice::detail {

host_stream::~host_stream() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

status host_stream::enqueue(std::function<void()> work) try {
  {
    const std::lock_guard lock(mutex_);
    if (captured_) {
      captured_->push_back(std::move(work));
      return status::ok;
    }
    if (!thread_.joinable()) thread_ = start_thread("sluice-stream", [this] { serve(); });
    queue_.push_back(std::move(work));
  }
  changed_.notify_one();
  return status::ok;
} catch (const error&) {
  return status::no_thread;
} catch (const std::bad_alloc&) {
  return status::out_of_memory;
}

status host_stream::query() {
  const std::lock_guard lock(mutex_);
  if (is_running_ || !queue_.empty()) return status::not_ready;
  return std::exchange(has_failed_, false) ? status::host_work_failed : status::ok;
}

bool host_stream::is_idle() {
  const std::lock_guard lock(mutex_);
  return !is_running_ && queue_.empty() && !captured_;
}

void host_stream::begin_capture() {
  const std::lock_guard lock(mutex_);
  captured_.emplace();
}

host_graph host_stream::end_capture() {
  const std::lock_guard lock(mutex_);
  return std::exchange(captured_, std::nullopt).value_or(host_graph());
}

void host_stream::serve() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [this] { return is_closing_ || !queue_.empty(); });
    if (queue_.empty()) return;
    std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    is_running_ = true;
    lock.unlock();
    bool threw = false;
    try {
      work();
    } catch (...) {
      threw = true;
    }
    work = nullptr;
    lock.lock();
    is_running_ = false;
    has_failed_ = has_failed_ || threw;
  }
}

}  // namespace sluice::detail
