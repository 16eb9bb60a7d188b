#include "transfer/inline_copies.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "copy/inline_copier.hpp"
#include "copy/tuning.hpp"
#include "device/locator.hpp"
#include "system/threads.hpp"
#include "transfer/checks.hpp"
#include "transfer/progress_job.hpp"

namespace sluice::detail {
namespace {

// From here, several threads make up for the time that they take to wake.
constexpr std::size_t most_inline_bytes = std::size_t{2} << 20;
constexpr std::size_t most_inline_rows = 4096;
// Up to here, copies gain nothing from overlapping in the engine.
constexpr std::size_t tiny_copy_bytes = std::size_t{64} << 10;
// The driver sends so small an upload along with its command, sooner than it could be staged.
constexpr std::size_t driver_sent_bytes = std::size_t{16} << 10;
// So many threads can each make a copy at once.
constexpr std::size_t lane_count = 8;
// Each lane keeps this much, since a visit to the pool with cold caches takes microseconds.
constexpr std::size_t lane_bytes = std::size_t{256} << 10;

std::size_t all_lanes_bytes(const device_context& device) {
  return round_up(lane_count * lane_bytes, device.driver().traits().granularity);
}

// Null if there is none. On the host back end any memory will do.
std::byte* make_lane_memory(scheduler& owner) {
  device_context& device = owner.device();
  if (!device.on_gpu()) return new std::byte[lane_count * lane_bytes];
  if (owner.options().pinned_upstream.allocate) return nullptr;
  const bound_thread bound(device.driver());
  void* memory = nullptr;
  const status result =
      device.driver().allocate(memory_kind::pinned, all_lanes_bytes(device), memory);
  if (result != status::ok) return nullptr;
  // The first lane makes most copies, and the first touch of its pages is slow (copy.first).
  return static_cast<std::byte*>(std::memset(memory, 0, lane_bytes));
}

// A thread that gathers futures gains from its copies' overlapping in the engine. This counts the
// copies that it has made itself since it last let go of one.
thread_local unsigned copies_held = 0;
constexpr unsigned most_copies_held = 4;

}  // namespace

void note_copy_let_go() noexcept { copies_held = 0; }

/// An inline_copier that one thread has at a time: the submitter, and perhaps then the workers.
class inline_copies::lane final : private task {
 public:
  lane(device_context& device, std::span<std::byte> memory)
      : copier(device, memory), driver_(device.driver()) {}

  [[gnu::hot]] bool try_take() { return !is_taken_.exchange(true, std::memory_order_acquire); }
  void give_back() { is_taken_.store(false, std::memory_order_release); }

  /// Waits for the copy, until `gives_up` says so. Returns whether the copy has ended.
  template <class GivesUp>
  bool wait(std::size_t bytes, const GivesUp& gives_up) {
    started_at_ = clock::now();
    const instant limit = started_at_ + inline_patience(bytes);
    // The clock is read before the stream is, in case this thread does not run in between.
    for (instant now = started_at_; !copier.advance(); now = clock::now()) {
      if (now < limit) continue;
      if (gives_up()) return false;
      sleep_precisely(next_look());
    }
    return true;
  }

  void leave_to(worker_pool& workers, lane_job& job) {
    job_ = &job;
    workers.post(*this);
  }

  inline_copier copier;

 private:
  next_step work() noexcept override;
  instant next_look() const {
    const instant now = clock::now();
    return now + stream_poll_delay(now - started_at_, wait_mode::sleep);
  }

  driver& driver_;
  std::atomic<bool> is_taken_{false};  // A lock on the rest, which a worker may inherit.
  lane_job* job_ = nullptr;
  instant started_at_;
};

/// It has a place in the budget, and begins, only if its copy is left to the workers.
class inline_copies::lane_job final : public progress_job {
 public:
  lane_job(const job_options& options, lane& taken, std::size_t bytes)
      : progress_job(options), lane_(taken), total_bytes_(bytes) {}
  lane_job(const lane_job&) = delete;
  lane_job& operator=(const lane_job&) = delete;
  [[gnu::hot]] ~lane_job() override { note_copy_let_go(); }

  // One job's memory is kept for the next, since after a pause the heap's code is cold too.
  static void* operator new(std::size_t bytes) {
    void* const kept = spare_memory.exchange(nullptr, std::memory_order_acquire);
    return kept != nullptr ? kept : ::operator new(bytes);
  }
  [[gnu::hot]] static void operator delete(void* memory) noexcept {
    void* const older = spare_memory.exchange(memory, std::memory_order_acq_rel);
    if (older != nullptr) ::operator delete(older);
  }

  void keep(const lone_piece& only) noexcept {
    borrows = only.borrows;
    kept_.emplace();
    for (std::size_t i = 0; i < only.kept.size(); ++i) {
      if (only.kept[i] != nullptr) (*kept_)[i] = *only.kept[i];
    }
  }

  /// Before the copy has ended, while nobody else knows of this job.
  void assume_success() noexcept {
    valid_bytes_.store(total_bytes_, std::memory_order_relaxed);
    owner->completion().announce(*this, nullptr);
  }
  // Once the copy has ended.
  void fail_at_once() noexcept {
    const std::optional<error> cause = leave_lane();
    owner->completion().count_ended(0, 1);
    owner->completion().announce(*this, cause ? &*cause : nullptr);
  }
  void end_late() noexcept { end(leave_lane()); }

  void begin() noexcept override { lane_.leave_to(owner->workers(), *this); }
  void conclude(bool /*succeeded*/) noexcept override { kept_.reset(); }
  copy_progress progress() const noexcept override {
    return {valid_bytes_.load(std::memory_order_acquire), total_bytes_};
  }

 private:
  std::optional<error> leave_lane() noexcept {
    valid_bytes_.store(lane_.copier.valid_bytes(), std::memory_order_release);
    std::optional<error> cause;
    if (const std::optional<error>& met = lane_.copier.failure()) cause = with_progress(*met);
    lane_.give_back();
    return cause;
  }

  static inline std::atomic<void*> spare_memory{nullptr};

  lane& lane_;
  const std::size_t total_bytes_;
  std::atomic<std::size_t> valid_bytes_{0};
  std::optional<std::array<shared_owner<void>, 2>> kept_;
};

next_step inline_copies::lane::work() noexcept {
  const bound_thread bound(driver_);
  if (!copier.advance()) return next_step::poll_at(next_look());
  job_->end_late();
  return next_step::gone();
}

inline_copies::inline_copies(scheduler& owner, std::size_t ring_bytes)
    : owner_(owner),
      // With wait_mode::sleep no thread may spin.
      most_bytes_(
          owner.options().wait == wait_mode::sleep ? 0 : std::min(most_inline_bytes, ring_bytes)),
      memory_(most_bytes_ != 0 ? make_lane_memory(owner) : nullptr, {owner.device()}) {
  for (std::size_t i = 0; most_bytes_ != 0 && i < lane_count; ++i) {
    const auto own =
        memory_ ? std::span(memory_.get() + i * lane_bytes, lane_bytes) : std::span<std::byte>();
    lanes_.push_back(std::make_unique<lane>(owner.device(), own));
  }
}

inline_copies::~inline_copies() = default;

void inline_copies::release_memory::operator()(std::byte* memory) const noexcept {
  if (!device.on_gpu()) {
    delete[] memory;
  } else if (!driver_is_unloading()) {
    const bound_thread bound(device.driver());
    device.driver().release(memory_kind::pinned, memory, all_lanes_bytes(device));
  }
}

[[gnu::hot]] bool inline_copies::plan_for(const copy_piece& piece, plan& planned) const try {
  if (piece.to.file != nullptr || piece.from.file != nullptr) return false;
  box_copy box = checked_box(piece);
  const std::size_t bytes = box.bytes();
  if (bytes == 0 || bytes > most_bytes_) return false;
  if (bytes > tiny_copy_bytes && copies_held >= most_copies_held) return false;
  const std::uintptr_t to_end = box.end_of(box.to);
  const std::uintptr_t from_end = box.end_of(box.from);
  if (number_of(box.to.data) < from_end && number_of(box.from.data) < to_end) return false;
  planned = {box.is_flat() ? box : simplified(box), direction_of(piece)};
  if (planned.box.rows * planned.box.slices > most_inline_rows) return false;

  locator regions(owner_.device());
  const auto check = [&](const box_side& side, bool is_on_device, std::uintptr_t end) {
    regions.check_place(box, side, is_on_device, "end");
    if (is_on_device) return;
    const memory_region& region = regions.find(number_of(side.data));
    const bool is_sent = region.type == memory_type::pageable && planned.box.is_flat() &&
                         planned.way == copy_direction::to_device && bytes <= driver_sent_bytes;
    planned.is_staged = !is_sent && (!regions.is_reachable(region) || end > region.end);
  };
  check(box.to, piece.to.is_on_device, to_end);
  check(box.from, piece.from.is_on_device, from_end);
  return true;
} catch (const error&) {
  return false;
}

[[gnu::hot]] job_handle inline_copies::copy(const std::shared_ptr<scheduler>& owner,
                                            const job_options& options, const lone_piece& only,
                                            const plan& planned) {
  const auto found = std::ranges::find_if(lanes_, &lane::try_take);
  if (found == lanes_.end()) return {};
  lane& taken = **found;
  if (!taken.copier.start(planned.box, planned.way, planned.is_staged)) {
    taken.give_back();
    return {};
  }
  const std::size_t bytes = planned.box.bytes();
  const unsigned held = copies_held + 1;
  const auto make_job = [&](job_handle& handle) -> lane_job& {
    try {
      auto* const record = new lane_job(options, taken, bytes);
      handle = job_handle(record);
      record->owner = owner;
      copies_held = held;
      return *record;
    } catch (...) {
      taken.wait(bytes, [] { return false; });
      taken.give_back();
      throw;
    }
  };
  job_handle handle;
  make_job(handle).assume_success();

  // A copy that is held up needs a place in the budget. Until there is one, this thread waits.
  constexpr demand place{.jobs = 1};
  budget& limits = owner->device().limits();
  const bool has_ended = taken.wait(bytes, [&] { return limits.try_take({.wanted = place}); });
  if (has_ended && !taken.copier.failure()) {
    taken.give_back();
    owner->completion().count_ended(1, 0);
  } else if (has_ended) {
    make_job(handle).fail_at_once();
  } else {
    try {
      lane_job& record = make_job(handle);
      record.keep(only);
      owner->dispatching().place(record, place);
    } catch (...) {
      limits.give(place);
      throw;
    }
  }
  return handle;
}

}  // namespace sluice::detail
