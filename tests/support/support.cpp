#include "support/support.hpp"

#include <chrono>
#include <thread>

#include "runtime/runtime_state.hpp"

namespace sluice::testing {

runtime_options on_host() { return {.back_end = back_end::host, .streams = 16}; }

gate::~gate() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !is_open_ || departures_ == arrivals_; });
}

void gate::pass() {
  std::unique_lock lock(mutex_);
  ++arrivals_;
  changed_.notify_all();
  changed_.wait(lock, [this] { return is_open_; });
  ++departures_;
  changed_.notify_all();
}

void gate::open() {
  const std::lock_guard lock(mutex_);
  is_open_ = true;
  changed_.notify_all();
}

void gate::await_arrivals(std::size_t count) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return arrivals_ >= count; });
}

std::size_t gate::arrivals() {
  const std::lock_guard lock(mutex_);
  return arrivals_;
}

bool eventually(const std::function<bool()>& condition) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > limit) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

std::optional<error> error_from(const std::function<void()>& action) {
  try {
    action();
  } catch (const error& thrown) {
    return thrown;
  }
  return std::nullopt;
}

std::optional<error> error_of(const job_handle& job) {
  job.wait();
  if (!job.failure()) return std::nullopt;
  return error_from([&] { std::rethrow_exception(job.failure()); });
}

std::optional<errc> code_of(const job_handle& job) {
  const std::optional<error> failure = error_of(job);
  return failure ? std::optional(failure->code()) : std::nullopt;
}

::testing::AssertionResult is_error(const std::optional<error>& failure, errc code,
                                    const std::string& text) {
  if (!failure) return ::testing::AssertionFailure() << "there was no error";
  if (failure->code() == code && std::string(failure->what()).find(text) != std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure()
         << "the error was " << failure->code() << ": " << failure->what();
}

::testing::AssertionResult holds_nothing(const runtime& gpu) {
  const runtime_statistics now = gpu.statistics();
  const detail::demand used = gpu.state().shared->device().limits().current().used;
  if (used == detail::demand{} && now.device.live_bytes + now.pinned.live_bytes == 0) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure()
         << used.jobs << " jobs, " << now.device.live_bytes << " device bytes and "
         << now.pinned.live_bytes << " pinned; the budget has given out " << used.device_bytes
         << " and " << used.pinned_bytes;
}

words sample_words(std::size_t count, std::uint32_t seed) {
  words made(count);
  std::uint32_t next = seed * 40503U;
  for (std::uint32_t& word : made) word = next += 2654435761U;
  return made;
}

words all_transformed(words input) {
  for (std::uint32_t& word : input) word = transformed(word);
  return input;
}

void transform_on_host::operator()(job_context job, span<std::uint32_t> data) const {
  job.enqueue_on_host([held_by = wait_for, data] {
    if (held_by != nullptr) held_by->pass();
    for (std::uint32_t& word : data) word = transformed(word);
  });
}

}  // namespace sluice::testing
