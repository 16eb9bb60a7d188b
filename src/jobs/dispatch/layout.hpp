#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "memory/budget.hpp"
#include "sluice/detail/batch_entry.hpp"
#include "sluice/detail/demand.hpp"
#include "sluice/detail/job.hpp"

// What a job needs, and where its arguments go. All of it is arithmetic.

namespace sluice::detail {

/// A larger argument goes through the mover, in pieces that let other jobs use the link.
inline constexpr std::size_t bulk_bytes = std::size_t{2} << 20;

/// The bounds of a launch that jobs of the batch form share (jobs.tiny_batched).
inline constexpr std::size_t largest_slab_bytes = 2 << 20;
inline constexpr std::size_t least_slab_bytes = std::size_t{64} << 10;
inline constexpr std::size_t most_batch_jobs = 1024;

template <class T>
T& by_access(access mode, T& in, T& inout, T& out) {
  return mode == access::in ? in : mode == access::inout ? inout : out;
}

/// The memory that a job needs, each figure rounded for alignment.
struct footprint {
  std::size_t in_bytes = 0;  // These three are in the slab, on the host and on the device.
  std::size_t inout_bytes = 0;
  std::size_t out_bytes = 0;
  std::size_t entry_bytes = 0;
  std::size_t unstaged_bytes = 0;  // On the device only.
  demand new_buffers;
  demand consumed_buffers;  // Moved in, and only read: they go when the job ends.
  bool has_unstaged_or_resident = false;
  bool has_counted = false;  // The count of each lies among the inout bytes.

  std::size_t slab_bytes() const;
  /// For a dispatch of its own.
  demand alone() const;
};

inline budget_priority budget_priority_of(priority urgency, bool is_nested) {
  if (is_nested) return budget_priority::nested;
  return urgency == priority::high ? budget_priority::high : budget_priority::normal;
}
inline budget_priority budget_priority_of(const job& record) {
  return budget_priority_of(record.urgency, record.nesting.load(std::memory_order_relaxed) != 0);
}

/// Chooses each argument's route. In a shared dispatch, small pinned arguments and scratch memory
/// are staged too, since the point is to share the copies.
footprint plan_routes(std::span<argument> arguments, const job_kind& kind, bool is_shared);

/// Fills a slab as [table | in | inout | out], so that one upload and one or two downloads serve
/// all its jobs. `in` and `out` grow downwards, since no section's size is known ahead.
class slab_layout {
 public:
  slab_layout() = default;
  static slab_layout for_one(const footprint& size);
  static slab_layout for_many(std::size_t slab_bytes);

  bool has_room(const footprint& size) const;
  slab_placement add(const footprint& size);

  std::size_t table_offset() const { return in_start_ - table_bytes_; }
  slab_extent upload() const { return {table_offset(), inout_end_ - table_offset()}; }
  slab_extent inout() const { return {pivot_, inout_end_ - pivot_}; }
  slab_extent out() const { return {out_start_, end_ - out_start_}; }
  slab_placement sections() const { return {{in_start_, pivot_ - in_start_}, inout(), out()}; }
  std::size_t data_bytes() const { return inout_end_ - in_start_ + out().bytes; }

 private:
  slab_layout(std::size_t pivot, std::size_t end)
      : in_start_(pivot), pivot_(pivot), inout_end_(pivot), out_start_(end), end_(end) {}

  std::size_t table_bytes_ = 0;
  std::size_t in_start_ = 0;
  std::size_t pivot_ = 0;
  std::size_t inout_end_ = 0;
  std::size_t out_start_ = 0;
  std::size_t end_ = 0;
};

/// Whether a batch kernel fetches and returns that job's data itself, in one driver call for the
/// whole batch. A larger job would keep its block waiting on the link.
inline bool is_fetched_by_kernel(const slab_placement& where) {
  return where.in.bytes + where.inout.bytes + where.out.bytes <= std::size_t{32} << 10;
}

/// For a job whose kernel fetches its inputs and returns its outputs: those then use the same
/// pinned memory if they fit, which halves what the host's caches must hold (expert.tiny_futures).
inline void put_outputs_over_inputs(slab_placement& where) {
  if (where.out.bytes <= where.in.bytes)
    where.outputs_moved_by = where.out.offset - where.in.offset;
}
/// Whether results then come back to most of where a slab's inputs lay.
bool is_input_mostly_overwritten(const slab_placement& sections);

/// Sets each argument's offset: within `where` if it is staged, else from `unstaged_offset` on.
void assign_offsets(std::span<argument> arguments, const job_kind& kind, bool is_shared,
                    slab_placement where, std::size_t unstaged_offset);

/// Chooses the routes of a job that is a row of a dynamic batch, and returns the bytes that a row
/// takes on the device. Nothing if its arguments cannot lie beside those of other rows.
std::optional<std::size_t> plan_row(std::span<argument> arguments);
/// Sets the offsets of that row of a batch. Each argument has a section for `capacity` rows: first
/// those in the slab, then scratch memory. Returns the memory that the batch needs.
demand place_row(std::span<argument> arguments, std::size_t row, std::size_t capacity);
/// `rows`, rounded up to a multiple of `pad_to` as far as they fit.
std::size_t padded_rows(std::size_t rows, std::size_t pad_to, std::size_t capacity);

}  // namespace sluice::detail
