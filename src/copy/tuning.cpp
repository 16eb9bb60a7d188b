#include "copy/tuning.hpp"

#include <algorithm>
#include <bit>

namespace sluice::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;

// What a copy of no bytes takes.
constexpr duration link_latency = 5us;
// The time of a smaller chunk says little about the rate.
constexpr std::size_t least_telling_bytes = 2 * mib;

}  // namespace

std::size_t direct_chunk_bytes(copy_direction way, copy_policy policy, bool is_alone) {
  if (way == copy_direction::within_device) return 512 * mib;
  // A copy engine changes streams only when one runs empty, which costs the link about 4 us. So a
  // chunk's length is both another job's wait and the reciprocal of the loss.
  if (policy != copy_policy::least_cpu) return 16 * mib;
  return is_alone ? 2048 * mib : 64 * mib;
}

std::size_t staging_ring_bytes(const copy_settings& settings, const demand& limit) {
  return std::min(settings.staging_bytes, limit.pinned_bytes / 4);
}

// Pinned memory takes ten times as long to make as to fill. A runtime starts with 8 MiB of it, and
// a first copy does better to use those again and again (copy.first).
std::size_t earned_ring_bytes(std::size_t ring_bytes, std::size_t staged_bytes) {
  return std::min(ring_bytes, std::max(std::bit_floor(staged_bytes / 8), 8 * mib));
}

staging_plan plan_staging(std::size_t total_bytes, copy_policy policy, std::size_t ring_bytes,
                          unsigned most_threads) {
  // The link waits for the first chunk and the CPU for the last, so there should be several.
  const std::size_t suited =
      std::clamp<std::size_t>(std::bit_ceil(total_bytes / 8), 512 * kib, 8 * mib);
  const std::size_t chunk = std::min(suited, std::max(std::bit_floor(ring_bytes / 4), 4 * kib));
  if (policy == copy_policy::least_cpu) return {chunk, std::min(chunk, 2 * mib), 1};
  // Waking a thread costs about what copying 256 KiB does.
  const std::size_t share = policy == copy_policy::fastest ? 256 * kib : mib;
  const std::size_t threads = std::clamp<std::size_t>(total_bytes / share, 1, most_threads);
  return {chunk, std::clamp<std::size_t>(chunk / 8, 128 * kib, mib),
          static_cast<unsigned>(threads)};
}

staging_plan plan_for_files(staging_plan plan, copy_direction way, bool is_from_disk) {
  // A disk has only what the threads ask for at once to work on (file.cold).
  if (is_from_disk) plan.strip_bytes = std::max(plan.strip_bytes, plan.chunk_bytes / 2);
  // Buffered writes to one file take turns, and eight threads are slower than one. The second keeps
  // the link fed while the first waits for the disk.
  if (way == copy_direction::to_host) plan.threads = std::min(plan.threads, 2U);
  return plan;
}

// Long enough for an idle GPU to answer, and for a link of a quarter of PCIe 5's rate.
duration inline_patience(std::size_t bytes) { return 200us + 1ns * static_cast<long>(bytes / 8); }

duration spin_for(const copy_request& request, wait_mode wait) {
  if (request.policy == copy_policy::least_cpu || wait == wait_mode::sleep) return {};
  if (request.policy == copy_policy::fastest || wait == wait_mode::spin) return 200us;
  // In a long copy, the chunks that are queued hide the time that a thread takes to wake.
  return request.total_bytes > 32 * mib ? 0us : 20us;
}

duration helper_spin(wait_mode wait) { return wait == wait_mode::sleep ? 0us : 50us; }

duration stream_poll_delay(duration idle, wait_mode wait) {
  // A chunk crosses the link, and a helper ends its strip, within this time.
  const duration usual = wait == wait_mode::sleep ? 0us : 250us;
  if (wait == wait_mode::spin || idle < usual) return 0us;
  return std::clamp<duration>(idle / 4, 20us, 1ms);
}

// Twice what the threads' own caches hold, since the link reads from those at half its rate
// (copy.tiled, file.cached).
std::size_t cached_ring_bytes(std::size_t ring_bytes, unsigned threads) {
  return std::min(ring_bytes, std::max<std::size_t>(threads * 4 * mib, 32 * mib));
}

// Copies of 4 to 16 MiB, one at a time, lose a third of their rate with ordinary stores.
bool outgrows_core_caches(std::size_t total_bytes, std::size_t ring_bytes) {
  return total_bytes > 16 * mib && ring_bytes >= 32 * mib;
}

void store_choice::note(bool was_cached, std::size_t bytes, duration busy) {
  if (was_cached != uses_cache_) return;
  // The first passes over the ring only bring it into the cache, or take it out.
  seen_bytes_ += bytes;
  if (seen_bytes_ <= 8 * ring_bytes_) return;
  timed_bytes_ += bytes;
  busy_ += busy;
  if (timed_bytes_ < 3 * ring_bytes_) return;

  const double cost = static_cast<double>(busy_.count()) / static_cast<double>(timed_bytes_);
  seen_bytes_ = timed_bytes_ = 0;
  busy_ = {};
  if (is_trying_) {
    // Going round the cache also slows the other direction's threads, which are not timed here.
    constexpr double handicap = 1.1;
    const bool has_won = uses_cache_ ? cost < held_cost_ * handicap : cost * handicap < held_cost_;
    constexpr unsigned most_rounds = 64;
    rounds_between_trials_ = has_won ? 2 : std::min(4 * rounds_between_trials_, most_rounds);
    rounds_left_ = rounds_between_trials_;
    is_trying_ = false;
    if (!has_won) uses_cache_ = !uses_cache_;
  } else if (--rounds_left_ == 0) {
    held_cost_ = cost;
    is_trying_ = true;
    uses_cache_ = !uses_cache_;
  }
}

void yield_pace::note(instant yielded, instant came_back) {
  // Longer than a strip or a launch takes, and shorter than a time slice.
  constexpr duration long_absence = 500us;
  // So such yields take about 3% of the time at most.
  constexpr int largest_factor = 32;
  constexpr int forgiven_after = 8;
  const duration absence = came_back - yielded;
  if (absence < long_absence) {
    short_in_a_row_ = std::min(short_in_a_row_ + 1, forgiven_after);
    if (short_in_a_row_ == forgiven_after) pause_factor_ = 0;
    return;
  }
  // One alone is no cause for a pause, during which this thread would make the others pause too.
  resumes_at_ = came_back + pause_factor_ * absence;
  pause_factor_ = std::clamp(4 * pause_factor_, 2, largest_factor);
  short_in_a_row_ = 0;
}

link_pace::link_pace(copy_direction way)
    : bytes_per_ns_(way == copy_direction::within_device ? 1500 : 56) {}

duration link_pace::next_look(std::size_t bytes, duration overdue, copy_policy policy) const {
  const bool is_frugal = policy == copy_policy::least_cpu;
  const duration least = is_frugal ? 50us : 3us;
  const duration usual = std::min<duration>(expected(bytes) / 6, is_frugal ? 4ms : 1ms);
  return std::clamp<duration>(std::max(usual, overdue / 4), least, 10ms);
}

void link_pace::learn(std::size_t bytes, unsigned looks) {
  if (bytes < least_telling_bytes) return;
  // Settles where about one first look in four is too early.
  bytes_per_ns_ = std::clamp(bytes_per_ns_ * (looks == 1 ? 1.02 : 0.94), 1.0, 5000.0);
}

duration link_pace::expected(std::size_t bytes) const {
  return link_latency + 1ns * static_cast<long>(static_cast<double>(bytes) / bytes_per_ns_);
}

}  // namespace sluice::detail
