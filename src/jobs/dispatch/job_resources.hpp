#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "jobs/dispatch/object_cache.hpp"
#include "sluice/detail/job.hpp"
#include "sluice/span.hpp"

namespace sluice::detail {

/// What job functions have taken through their job_context: scratch memory, a workspace and cached
/// objects. A dispatch keeps it until its stream is empty, and a graph for as long as it lives.
/// One thread uses it at a time.
class job_resources {
 public:
  enum class holder : unsigned char { dispatch, graph };

  job_resources(device_context& device, object_cache& cache, holder kept_by)
      : device_(device), cache_(cache), holder_(kept_by) {}

  // As in job_context.
  void* scratch(std::size_t bytes);
  void recycle(const void* scratch_memory) noexcept;
  span<std::byte> workspace(std::size_t bytes, bool is_needed);

  /// The object with that key that `user` has already, or may share with the other short jobs on
  /// its stream, or null.
  void* find(object_cache::key wanted, const job& user) const;
  /// Whether any job here has an object with that key.
  bool has(object_cache::key wanted) const;
  /// Returns the object.
  void* keep(object_cache::loan taken, const job& user, bool is_free_once_enqueued);

  /// For a function that starts again, with nothing of its last call enqueued.
  void recycle_all() noexcept;
  /// The functions have returned for the last time.
  void end_enqueuing() noexcept;
  /// The GPU is done with all of it.
  void clear() noexcept;
  /// A graph that does cannot be cached, since jobs might then wait for that memory for good.
  bool holds_budget() const { return holds_budget_; }

 private:
  struct scratch_block {
    std::shared_ptr<void> memory;
    std::size_t bytes;
    bool is_workspace = false;
    bool is_free = false;
  };
  struct kept_object {
    object_cache::loan loan;
    const job* user;  // Only compared.
    bool is_free_once_enqueued;
  };

  std::shared_ptr<void> take_from_budget(std::size_t bytes);

  device_context& device_;
  object_cache& cache_;
  const holder holder_;
  std::vector<scratch_block> blocks_;
  span<std::byte> workspace_;
  std::vector<kept_object> objects_;
  bool holds_budget_ = false;
};

}  // namespace sluice::detail
