#pragma once

#include <cstddef>

#include "copy/copy_request.hpp"
#include "copy/copy_settings.hpp"
#include "sluice/detail/demand.hpp"
#include "sluice/runtime_options.hpp"
#include "system/clock.hpp"

// How copies are cut up and paced. All of it is arithmetic.

namespace sluice::detail {

/// The most bytes that one stream is given at a time, of memory that needs no staging. `is_alone`:
/// the runtime has no other job.
std::size_t direct_chunk_bytes(copy_direction way, copy_policy policy, bool is_alone);

/// The ring: the most pinned memory that staging holds for one direction, under that budget.
std::size_t staging_ring_bytes(const copy_settings& settings, const demand& limit);

/// How much of the ring is worth making, once copies of so many bytes have arrived in all.
std::size_t earned_ring_bytes(std::size_t ring_bytes, std::size_t staged_bytes);

struct staging_plan {
  std::size_t chunk_bytes;
  std::size_t strip_bytes;
  unsigned threads;
};

/// `total_bytes` counts all the staged copies that go the same way, as their chunks overlap.
staging_plan plan_staging(std::size_t total_bytes, copy_policy policy, std::size_t ring_bytes,
                          unsigned most_threads);

/// The same plan, for a chunk that is read from files or written to them.
staging_plan plan_for_files(staging_plan plan, copy_direction way, bool is_from_disk);

/// How long a thread waits for a small copy that it has enqueued, before it leaves it to others.
duration inline_patience(std::size_t bytes);

/// How long an idle thread may spin while this is under way.
duration spin_for(const copy_request& request, wait_mode wait);

/// Likewise for the helpers of a stream_copier.
duration helper_spin(wait_mode wait);
/// How long a stream_copier's caller waits before it asks again, when nothing has moved for `idle`.
duration stream_poll_delay(duration idle, wait_mode wait);

/// The part of the ring that ordinary stores use, so that it is likelier to stay in the cache.
std::size_t cached_ring_bytes(std::size_t ring_bytes, unsigned threads);
/// Whether so much, staged through that ring, is enough for ordinary stores to be worth trying.
bool outgrows_core_caches(std::size_t total_bytes, std::size_t ring_bytes);

/// Whether uploads are staged with ordinary stores or with non-temporal ones. If the ring stays in
/// the cache, ordinary ones spare the memory two of its three passes; if not, they add a fourth.
/// That depends on the cache and on who shares it, so it times the way in use, and now and then the
/// other.
class store_choice {
 public:
  explicit store_choice(std::size_t ring_bytes) : ring_bytes_(ring_bytes) {}

  bool uses_cache() const { return uses_cache_; }
  /// A chunk took its threads `busy` together.
  void note(bool was_cached, std::size_t bytes, duration busy);

 private:
  const std::size_t ring_bytes_;
  bool uses_cache_ = true;
  bool is_trying_ = false;
  double held_cost_ = 0;
  unsigned rounds_between_trials_ = 4;
  unsigned rounds_left_ = 4;
  std::size_t seen_bytes_ = 0;
  std::size_t timed_bytes_ = 0;
  duration busy_{};
};

/// When a staging thread yields its core between two strips. Threads that stage on every core would
/// otherwise keep a worker with a job to launch, or one of their own with a strip half done,
/// waiting for a whole time slice (real.frames). But a yield to a thread that computes loses a
/// slice.
class yield_pace {
 public:
  bool is_due(instant now) const { return now >= resumes_at_; }
  void note(instant yielded, instant came_back);

 private:
  instant resumes_at_{};
  int pause_factor_ = 0;
  int short_in_a_row_ = 0;
};

/// Guesses when a chunk will have crossed the link, and learns the link's rate from its misses.
class link_pace {
 public:
  explicit link_pace(copy_direction way);

  duration expected(std::size_t bytes) const;
  /// How long to wait before looking again at a chunk that is late.
  duration next_look(std::size_t bytes, duration overdue, copy_policy policy) const;
  /// A chunk was found done at its `looks`th look.
  void learn(std::size_t bytes, unsigned looks);

 private:
  double bytes_per_ns_;
};

}  // namespace sluice::detail
