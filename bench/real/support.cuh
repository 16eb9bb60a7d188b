#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <functional>

#include "cuda_support.cuh"
#include "session.hpp"

// What the workloads of the real.* figures share.

namespace sluice::bench {

inline constexpr int expert_threads = 8;

__host__ __device__ inline std::uint32_t noise(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = (seed << 40 | index) * 0x9e3779b97f4a7c15ULL + 1;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93ULL;
  return static_cast<std::uint32_t>(bits >> 32);
}

/// Calls `body(thread, item)` for every item, on whichever thread is free.
inline void for_each_item(int threads, std::size_t items,
                          const std::function<void(int, std::size_t)>& body) {
  std::atomic<std::size_t> next{0};
  on_threads(threads, [&](int thread) {
    for (std::size_t item = next++; item < items; item = next++) body(thread, item);
  });
}

/// One side of a comparison. The results are spoilt before each run and checked after it.
struct checked_race {
  /// Returns the items a second.
  double rate_of(const std::string& side, const std::function<void()>& action) const {
    spoil();
    const cost spent = measure(action);
    require(is_right(), figure + ": the results of " + side + " are right");
    run.raw(figure + "." + side + "_cpu", "cores", spent.cpu_s / spent.wall_s);
    return run.raw(figure + "." + side, "items/s", static_cast<double>(items) / spent.wall_s);
  }

  /// After one run of each that does not count.
  void compare(const std::function<void()>& by_hand,
               const std::function<void()>& with_sluice) const {
    run.raw(figure + ".by_hand_first_run", "ms", measure(by_hand).wall_s * 1e3);
    run.raw(figure + ".sluice_first_run", "ms", measure(with_sluice).wall_s * 1e3);
    for (int round = 0; round < rounds; ++round) {
      const double theirs = rate_of("by_hand", by_hand);
      run.figure(figure, rate_of("sluice", with_sluice) / theirs);
    }
  }

  session& run;
  std::string figure;
  std::size_t items;
  std::function<void()> spoil;
  std::function<bool()> is_right;
  int rounds = run.rounds();
};

/// An expert's copies of pageable memory: a thread fills one pinned chunk while the GPU moves the
/// other.
class staged_stream {
 public:
  cudaStream_t get() const { return stream_.get(); }

  /// Returns once the last chunk is enqueued.
  void upload(std::byte* to, const void* from, std::size_t bytes) {
    for (std::size_t done = 0; done < bytes; done += chunk_bytes) {
      const std::size_t size = std::min(chunk_bytes, bytes - done);
      std::byte* const chunk = await_chunk(++turn_);
      std::memcpy(chunk, static_cast<const std::byte*>(from) + done, size);
      enqueue(to + done, chunk, size, turn_);
    }
  }

  void download(void* to, const std::byte* from, std::size_t bytes) {
    const auto size_at = [bytes](std::size_t at) { return std::min(chunk_bytes, bytes - at); };
    enqueue(chunk_of(0), from, size_at(0), 0);
    for (std::size_t done = 0, turn = 0; done < bytes; done += chunk_bytes, ++turn) {
      const std::size_t next = done + chunk_bytes;
      if (next < bytes) enqueue(chunk_of(turn + 1), from + next, size_at(next), turn + 1);
      std::memcpy(static_cast<std::byte*>(to) + done, await_chunk(turn), size_at(done));
    }
  }

 private:
  static constexpr std::size_t chunk_bytes = 1 << 20;

  std::byte* chunk_of(std::size_t turn) { return pinned_.get() + turn % 2 * chunk_bytes; }
  std::byte* await_chunk(std::size_t turn) {
    check(cudaEventSynchronize(moved_[turn % 2].get()));
    return chunk_of(turn);
  }
  void enqueue(void* to, const void* from, std::size_t bytes, std::size_t turn) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, get()));
    check(cudaEventRecord(moved_[turn % 2].get(), get()));
  }

  owned_stream stream_ = make_stream();
  pinned_memory pinned_ = make_pinned_memory(2 * chunk_bytes);
  std::array<owned_event, 2> moved_{make_event(), make_event()};
  std::size_t turn_ = 0;
};

}  // namespace sluice::bench
