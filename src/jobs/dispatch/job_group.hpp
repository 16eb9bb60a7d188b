#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "jobs/completion/job_services.hpp"
#include "jobs/dispatch/layout.hpp"

namespace sluice::detail {

/// Copying more than this is lengthy work, which the poller leaves to others.
inline constexpr std::size_t briefly_copied_bytes = 16 << 10;

/// Whether it is memory that the GPU works on in place, and that the caller may free or read once
/// the future ends. Such a job cannot end while its kernels run.
inline bool is_exposed_on_device(const argument& each) {
  return each.where == place::foreign_device || is_managed(each.where) ||
         (each.where == place::device && writes(each.mode) && !each.is_owned);
}

/// The jobs of one dispatch and their memory. Their small arguments lie together in a **slab**: one
/// block of pinned memory, and its twin on the device. It knows nothing of streams.
///
/// The thread that has the dispatch uses it. While a shared group is open, the shard's lock guards
/// it instead.
class job_group {
 public:
  struct member {
    enum status : unsigned char {
      not_started,  ///< Once the group has started, that means stopped, and ended by another.
      started,
      abandoned,  ///< Its future has ended while the GPU still works on it.
    };

    member(job& added, const slab_placement& where, bool stages_at_launch)
        : handle(share(added)),
          record(&added),
          placement(where),
          is_staged_at_launch(stages_at_launch) {}

    job_handle handle;
    job* record;
    slab_placement placement;
    std::shared_ptr<const error> failure;
    unsigned stage = 0;
    status now = not_started;
    bool is_staged_at_launch;

    bool has_started() const { return now != not_started; }
  };

  explicit job_group(const job_services& services) : services_(services) {}

  /// These three take memory, and then own `held`. If they throw, `held` is still the caller's.
  void open_for_one(const job& only, const footprint& size, demand held);
  void open_shared(const job& first, std::size_t slab_bytes, demand held);
  /// For a dynamic batch. `held` is what place_row() has returned.
  void open_for_rows(const job& first, std::size_t capacity, demand held);

  /// Whether the job is of the kind, shape and priority that a shared group takes.
  bool matches(const job& record) const;
  /// Sees to it that the next add() cannot throw, and that there is a place in the job budget for
  /// it: the one that the job has if `has_place`. False if the budget has none.
  bool try_reserve(const job& record, bool has_place);
  /// Returns where the job's arguments go.
  slab_placement add(job& record, const footprint& size);
  /// Whether such a job's inputs are left for stage_the_rest(). Those of small batch jobs are,
  /// since one pass over all of them can fetch ahead, and a copy in each submit cannot.
  bool is_staged_at_launch(const footprint& size) const;
  /// Copies another job's inputs into the slab. Several threads may, each for its own job.
  void stage_in(job& record, slab_placement where) const;
  /// The same for a row, whose offsets are set.
  void stage_in(const job& record) const;
  /// After start_jobs(), so that a job that was cancelled is not read.
  void stage_the_rest();
  /// For the thread that will copy the results out, while it waits: fetches where they go.
  void prepare_targets() const;
  /// For the same thread, once the results may have come: starts to fetch them.
  void prepare_results() const;

  /// Gives back the places in the job budget that no member uses.
  void return_free_places();

  /// Starts the jobs, or ends them if a shutdown or the deadline forbids. Returns whether any has
  /// started. A second call changes nothing.
  bool start_jobs();
  /// The error for every job that has none of its own. The first one stays.
  void fail(const error& cause);
  static void fail(member& one, const error& cause) noexcept;
  bool has_failed() const { return failure_.has_value(); }
  const error* failure_of(const member& one) const;

  /// Once the slab is downloaded: cuts each counted output to its count, or fails the job.
  void fit_counted_outputs() noexcept;

  /// Ends with the group's error those futures whose end lets nobody touch memory that the GPU
  /// still uses. The group keeps their functions and arguments.
  void abandon(bool is_download_enqueued);
  /// Copies the results out, destroys the functions and arguments, returns the memory and the
  /// budget, and only then ends the futures. Returns their callbacks, and is empty afterwards.
  callback_list end_jobs();

  std::span<member> members() { return members_; }
  std::span<const member> members() const { return members_; }
  /// The arguments of the first job.
  std::span<argument> arguments() const { return members_.front().record->arguments; }
  /// Any thread may ask.
  std::size_t size_hint() const { return size_.load(std::memory_order_relaxed); }
  job_kind& kind() const { return *kind_; }
  batch_shape shape() const { return shape_; }
  instant deadline() const { return deadline_; }
  bool is_shared() const { return is_shared_; }
  /// Whether it is a dynamic batch, which is shared too.
  bool has_rows() const { return row_capacity_ != 0; }
  std::size_t row_capacity() const { return row_capacity_; }
  bool has_counted() const { return has_counted_; }
  bool are_all_zero_copy() const { return are_all_zero_copy_; }
  bool are_all_short() const { return are_all_short_; }
  bool is_all_in_slab() const { return is_all_in_slab_; }
  const demand& held() const { return held_; }

  const slab_layout& layout() const { return layout_; }
  std::size_t slab_bytes() const { return pinned_bytes_; }
  std::byte* pinned() const { return pinned_; }
  /// The slab's twin, and behind it the arguments that are not staged.
  std::byte* on_device() const { return device_; }

 private:
  void open(const job& first, std::size_t pinned_bytes, std::size_t device_bytes, demand held);
  void reserve_member();
  std::size_t free_places() const { return held_.jobs - members_.size(); }
  void copy_out() const;

  const job_services& services_;
  std::vector<member> members_;
  std::atomic<std::size_t> size_{0};
  job_kind* kind_ = nullptr;
  batch_shape shape_;
  priority urgency_ = priority::normal;
  instant deadline_ = never;
  bool is_shared_ = false;
  std::size_t row_capacity_ = 0;
  bool has_counted_ = false;
  bool are_all_zero_copy_ = true;
  bool are_all_short_ = true;
  bool is_all_in_slab_ = true;
  std::optional<error> failure_;

  slab_layout layout_;
  std::byte* pinned_ = nullptr;
  std::byte* device_ = nullptr;
  std::size_t pinned_bytes_ = 0;
  std::size_t device_bytes_ = 0;
  demand held_;
};

}  // namespace sluice::detail
