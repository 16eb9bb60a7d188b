#include "dropin/enqueuing.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <thread>

#include "dropin/contexts.hpp"
#include "dropin/sections.hpp"
#include "dropin/streams.hpp"
#include "system/futex.hpp"

namespace sluice::dropin {

/// While no copy is being staged, a thread shows its work here in place of the list, which spares
/// each launch a lock (run.overhead). It takes the slot and then looks for staged copies, and a
/// copy or a section does the reverse. All of that is sequentially consistent, so one sees the
/// other.
struct alignas(64) enqueuing_slot {
  std::atomic<CUcontext> context{nullptr};  ///< Null while the slot is free.
  std::atomic<CUstream> stream{nullptr};    ///< Null also for a moment after it is taken.

  void vacate() {
    stream.store(nullptr, std::memory_order_relaxed);
    context.store(nullptr, std::memory_order_release);
  }
};

namespace {

using namespace std::chrono_literals;

// If there are more threads, they share these, and one that finds its slot taken uses the list.
constinit std::array<enqueuing_slot, 64> slots;
[[gnu::tls_model("initial-exec")]] thread_local enqueuing_slot* this_threads_slot = nullptr;

std::atomic<std::size_t> threads_that_enqueued{0};
std::atomic<int> staged_copies{0};

enqueuing_slot& own_slot() {
  if (this_threads_slot == nullptr)
    this_threads_slot = &slots[threads_that_enqueued++ % slots.size()];
  return *this_threads_slot;
}

/// Null if the work must go into the list.
enqueuing_slot* take_slot(CUstream stream) {
  enqueuing_slot& slot = own_slot();
  CUcontext context = only_context();
  CUcontext none = nullptr;
  // The first look keeps a stream of launches from ever showing a waiting copy a taken slot.
  if (context == nullptr || staged_copies.load() != 0 ||
      !slot.context.compare_exchange_strong(none, context)) {
    return nullptr;
  }
  slot.stream.store(stream, std::memory_order_relaxed);
  if (staged_copies.load() == 0) return &slot;
  slot.vacate();
  return nullptr;
}

/// A staged copy that takes longer than this is behind a blocked stream.
detail::duration longest_staged_copy(std::size_t bytes) {
  return 2s + 1ns * static_cast<long>(bytes);
}

}  // namespace

class enqueuing_list {
 public:
  static void enter(enqueuing& added) {
    added.context_ = current_context();
    std::unique_lock lock(mutex_);
    if (added.is_exclusive()) {
      added.exclusive_until_ = detail::clock::now() + added.exclusive_for_;
      ++staged_copies;
    }
    members_.push_back(added);
    for (int looks = 0; must_wait(added); ++looks) {
      lock.unlock();
      if (looks > 100) std::this_thread::sleep_for(50us);
      sched_yield();
      lock.lock();
    }
  }

  static void leave(enqueuing& removed) {
    const std::lock_guard lock(mutex_);
    members_.erase(removed);
    if (removed.is_exclusive()) --staged_copies;
  }

  static bool is_empty() {
    const std::lock_guard lock(mutex_);
    return members_.empty();
  }

 private:
  using member_list = detail::intrusive_list<enqueuing, &enqueuing::hook_>;

  static bool are_ordered(CUcontext context, CUstream stream, const enqueuing& other) {
    if (stream == CU_STREAM_LEGACY || other.stream_ == CU_STREAM_LEGACY) {
      return context == other.context_ && joins_legacy_stream(stream) &&
             joins_legacy_stream(other.stream_);
    }
    return stream == other.stream_ && stream != CU_STREAM_PER_THREAD;
  }

  static bool holds_others_off(const enqueuing& each) {
    return each.is_exclusive() && detail::clock::now() < each.exclusive_until_;
  }

  static bool is_behind_a_slot(const enqueuing& late) {
    return std::ranges::any_of(slots, [&late](const enqueuing_slot& slot) {
      CUcontext context = slot.context.load();
      CUstream stream = slot.stream.load();
      return context != nullptr && (stream == nullptr || are_ordered(context, stream, late));
    });
  }

  static bool must_wait(enqueuing& late) {
    if (late.is_exclusive() && !holds_others_off(late)) {
      // Later ones may have gone past it by now.
      late.exclusive_for_ = {};
      --staged_copies;
    }
    for (auto* each = members_.first(); each != &late; each = member_list::after(*each)) {
      if ((late.is_exclusive() || holds_others_off(*each)) &&
          are_ordered(each->context_, each->stream_, late)) {
        return true;
      }
    }
    if (!late.is_exclusive()) return false;
    if (is_behind_a_slot(late)) return true;
    late.exclusive_until_ = detail::clock::now() + late.exclusive_for_;
    return false;
  }

  static inline constinit detail::brief_mutex mutex_;
  static inline constinit member_list members_;  // In the order of their arrival.
};

enqueuing::enqueuing(CUstream stream) : slot_(take_slot(stream)), stream_(stream) {
  if (slot_ == nullptr) enqueuing_list::enter(*this);
  interrupt_waits_for(stream);
}

enqueuing::enqueuing(CUstream stream, std::size_t bytes)
    : stream_(stream), exclusive_for_(longest_staged_copy(bytes)) {
  own_slot();  // Counts the thread.
  enqueuing_list::enter(*this);
  interrupt_waits_for(stream);
}

enqueuing::~enqueuing() { slot_ != nullptr ? slot_->vacate() : enqueuing_list::leave(*this); }

bool have_several_threads_enqueued() { return threads_that_enqueued.load() > 1; }

bool is_any_thread_enqueuing() {
  const auto is_taken = [](const enqueuing_slot& slot) { return slot.context.load() != nullptr; };
  return std::ranges::any_of(slots, is_taken) || !enqueuing_list::is_empty();
}

}  // namespace sluice::dropin
