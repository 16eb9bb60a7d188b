#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "copy/copy_request.hpp"
#include "jobs/scheduler.hpp"

namespace sluice::detail {

/// A range of the caller's memory that may be pinned once. Any thread may use it.
class pinning {
 public:
  pinning(scheduler& owner, std::uintptr_t begin, std::size_t bytes)
      : owner_(owner.shared_from_this()), begin_(begin), bytes_(bytes) {}
  pinning(const pinning&) = delete;
  pinning& operator=(const pinning&) = delete;
  ~pinning() { close(); }

  /// Takes long. False if the memory cannot be pinned, or the pinning is closed.
  bool pin(pin_access use = pin_access::read_write) noexcept;
  /// Unpins, which waits for the GPU. It will not pin again.
  void close() noexcept;
  /// Asks the driver.
  bool is_pinned() const;
  /// Counts bytes that are about to move. True once, when all of it has moved before.
  bool note_use(std::size_t bytes);
  bool is_reused() const { return is_reused_.load(); }

  scheduler& owner() const { return *owner_; }
  std::uintptr_t begin() const { return begin_; }
  std::uintptr_t end() const { return begin_ + bytes_; }

 private:
  enum class state : unsigned char { unpinned, pinned, closed };

  const std::shared_ptr<scheduler> owner_;
  const std::uintptr_t begin_;
  const std::size_t bytes_;
  std::atomic<std::size_t> used_bytes_{0};
  std::atomic<bool> is_reused_{false};
  std::mutex mutex_;  // Guards state_, and is held through the driver's calls.
  state state_ = state::unpinned;
};

using pinnings = std::vector<std::shared_ptr<pinning>>;

/// The live scopes that wait for reuse. It knows an address only while the caller vouches for it.
class reuse_watch {
 public:
  void add(const std::shared_ptr<pinning>& scope);
  /// Counts the copy, and returns the scopes that it makes worth pinning.
  pinnings note(const copy_request& request);
  /// Whether note() has to hear of a copy that starts there.
  bool awaits_reuse_of(const void* memory) { return has_had_scope_ && is_in_waiting_scope(memory); }

 private:
  bool is_in_waiting_scope(const void* memory);

  std::atomic<bool> has_had_scope_{false};
  std::mutex mutex_;                                         // Guards scopes_.
  std::map<std::uintptr_t, std::weak_ptr<pinning>> scopes_;  // By their ends.
};

struct address_range {
  std::uintptr_t begin;
  std::size_t bytes;
  pin_access use;
};

/// The parts of a copy's host memory that cost less CPU to pin and unpin than to stage: whole
/// pages of large boxes with small gaps, in pieces that are short enough to stop between.
std::vector<address_range> worth_pinning(const copy_request& request);

}  // namespace sluice::detail
