#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "expert_baselines.hpp"
#include "memory/host_copy.hpp"
#include "sluice/detail/batch_kernel.cuh"
#include "system/placement.hpp"
#include "work_kernel.cuh"

namespace sluice::bench {
namespace {

struct packed_job {
  std::uint32_t first_word;  // From the start of the batch's buffer, which the table shares.
  std::uint32_t words;
  std::uint32_t salt;
};

/// If the jobs are all like the first, `alike` is that one, and the table need not be read.
template <bool HasWindow>
__global__ void packed_kernel(std::uint32_t* buffer, unsigned jobs, packed_job alike = {}) {
  static detail::fetch_window window;
  for (unsigned index = blockIdx.x; index < jobs; index += gridDim.x) {
    const packed_job job = alike.words != 0 ? packed_job{alike.first_word + index * alike.words,
                                                         alike.words, alike.salt}
                                            : reinterpret_cast<const packed_job*>(buffer)[index];
    if constexpr (HasWindow) {
      if (threadIdx.x == 0) window.enter(job.words * sizeof(std::uint32_t));
      __syncthreads();
    }
    // Four words at once, which matters across the link.
    auto* const data = reinterpret_cast<uint4*>(buffer + job.first_word);
    for (unsigned i = threadIdx.x; i < job.words / 4; i += blockDim.x) {
      const uint4 old = data[i];
      data[i] = {old.x * 3 + job.salt, old.y * 3 + job.salt, old.z * 3 + job.salt,
                 old.w * 3 + job.salt};
    }
    if constexpr (HasWindow) {
      __syncthreads();
      if (threadIdx.x == 0) window.leave(job.words * sizeof(std::uint32_t));
    }
  }
}

/// One batch in flight.
class packed_batch {
 public:
  packed_batch(const batch_style& style, std::size_t job_bytes)
      : style_(style),
        table_words_((style.jobs * sizeof(packed_job) + 255) / 256 * 64),
        pinned_(make_pinned_memory(table_words_ * 4 + style.jobs * job_bytes)),
        device_(make_device_memory(table_words_ * 4 + style.jobs * job_bytes)) {}

  /// Ends the batch before, if there is one.
  void begin(workload& work, std::size_t first, std::size_t end) {
    take_results(work);
    first_ = first;
    count_ = end - first;
    std::uint32_t used = table_words_;
    bool are_alike = true;
    for (std::size_t i = 0; i < count_; ++i) {
      const std::span input = work.input(first + i);
      table()[i] = {used, static_cast<std::uint32_t>(input.size()), work.salt()};
      copy(arriving_, words() + used, input.data(), input.size_bytes());
      used += input.size();
      are_alike = are_alike && input.size() == table()[0].words;
    }
    make_gathered_copies();
    if (style_.is_mapped) {
      const auto kernel = style_.has_window ? packed_kernel<true> : packed_kernel<false>;
      kernel<<<std::min(count_, style_.most_blocks), 256, 0, stream_.get()>>>(
          words(), count_, are_alike ? table()[0] : packed_job{});
      return;
    }
    auto* const there = reinterpret_cast<std::uint32_t*>(device_.get());
    check(cudaMemcpyAsync(there, words(), used * 4, cudaMemcpyHostToDevice, stream_.get()));
    packed_kernel<false><<<count_, 256, 0, stream_.get()>>>(there, count_);
    check(cudaMemcpyAsync(words() + table_words_, there + table_words_, (used - table_words_) * 4,
                          cudaMemcpyDeviceToHost, stream_.get()));
  }

  void end(workload& work) {
    take_results(work);
    make_gathered_copies();
  }

 private:
  std::uint32_t* words() { return reinterpret_cast<std::uint32_t*>(pinned_.get()); }
  packed_job* table() { return reinterpret_cast<packed_job*>(pinned_.get()); }

  void take_results(workload& work) {
    if (count_ != 0) check(cudaStreamSynchronize(stream_.get()));
    for (std::size_t i = 0; i < count_; ++i) {
      const std::span output = work.output(first_ + i);
      copy(leaving_, output.data(), words() + table()[i].first_word, output.size_bytes());
    }
    count_ = 0;
  }

  void copy(std::vector<detail::host_copy>& gathered, void* to, const void* from,
            std::size_t bytes) const {
    if (style_.has_tuned_copies) {
      gathered.push_back({static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes});
    } else {
      std::memcpy(to, from, bytes);
    }
  }

  void make_gathered_copies() {
    detail::exchange_all(leaving_, arriving_);
    leaving_.clear();
    arriving_.clear();
  }

  batch_style style_;
  std::uint32_t table_words_;
  pinned_memory pinned_;
  device_memory device_;
  owned_stream stream_ = make_stream();
  std::vector<detail::host_copy> leaving_;
  std::vector<detail::host_copy> arriving_;
  std::size_t first_ = 0;
  std::size_t count_ = 0;
};

struct batch_list {
  batch_list(std::size_t first, std::size_t end, std::size_t threads, const batch_style& style)
      : starts{first} {
    while (starts.back() < end) {
      const std::size_t left = end - starts.back();
      const std::size_t opening = style.jobs * starts.size() / threads;
      const std::size_t closing = std::max(left / (threads * style.depth), style.jobs / 4);
      const std::size_t tapered = style.is_tapered ? std::min(opening, closing) : left;
      starts.push_back(starts.back() + std::min({style.jobs, tapered, left}));
    }
  }

  std::vector<std::size_t> starts;  // The first job of each batch, and then the end.
  std::atomic<std::size_t> taken{0};
};

/// One job in flight.
struct polled_job {
  enum step { none, kernel, result };

  void begin(workload& work, std::size_t number) {
    job = number;
    const std::span input = work.input(job);
    copy(pinned, input.data(), input.size_bytes());
    if (data != pinned) {
      check(
          cudaMemcpyAsync(data, pinned, input.size_bytes(), cudaMemcpyHostToDevice, stream.get()));
    }
    launch_work(stream.get(), data, data, input.size(), work.salt(), work.jobs()[job].busy_ns);
    awaited = data != pinned ? kernel : result;
    if (is_alone) detail::prepare_target(work.output(job).data(), work.output(job).size_bytes());
  }

  void poll(workload& work) {
    if (awaited == none || cudaStreamQuery(stream.get()) == cudaErrorNotReady) return;
    const std::span output = work.output(job);
    if (awaited == kernel) {
      check(
          cudaMemcpyAsync(pinned, data, output.size_bytes(), cudaMemcpyDeviceToHost, stream.get()));
    } else {
      copy(output.data(), pinned, output.size_bytes());
    }
    awaited = awaited == kernel ? result : none;
  }

  // A lone job's copy ends sooner if all its lines are asked for first.
  void copy(void* to, const void* from, std::size_t bytes) const {
    constexpr int second_level = 2;
    if (is_alone) {
      const auto* const source = static_cast<const std::byte*>(from);
      __builtin_prefetch(source + bytes - 1, 0, second_level);
      for (std::size_t at = 0; at < bytes; at += 64)
        __builtin_prefetch(source + at, 0, second_level);
    }
    std::memcpy(to, from, bytes);
  }

  owned_stream stream = make_stream();
  std::byte* pinned = nullptr;
  std::byte* data = nullptr;  // What the kernel works on.
  std::size_t job = 0;
  step awaited = none;
  bool is_alone = false;
};

}  // namespace

outcome run_hand_batches(workload& work, const batch_style& style) {
  constexpr int threads = 8;
  const std::size_t depth = style.depth;
  std::vector<packed_batch> batches;
  while (batches.size() < depth * threads) {
    // So that no stream or page is used for the first time while the clock runs.
    batches.emplace_back(style, work.largest_bytes()).begin(work, 0, style.jobs);
    batches.back().end(work);
  }
  const auto take_batches = [&](int thread, batch_list& list) {
    const auto own = std::span(batches).subspan(thread * depth, depth);
    const load shares{list.starts.size() - 1, threads, threads};
    const std::size_t end = shares.first_of(style.is_balanced ? threads : thread + 1);
    std::size_t turn = 0;
    for (;; ++turn) {
      const std::size_t next = style.is_balanced ? list.taken++ : shares.first_of(thread) + turn;
      if (next >= end) break;
      own[turn % depth].begin(work, list.starts[next], list.starts[next + 1]);
    }
    // The oldest first.
    for (std::size_t i = 0; i < depth; ++i) own[(turn + i) % depth].end(work);
  };
  const std::size_t jobs = work.jobs().size();
  batch_list warm_up(work.first_warm_up_job(), jobs, threads, style);
  batch_list timed(0, jobs, threads, style);
  const detail::core_set cores = detail::allowed_cores();
  const auto prepare = [&](int thread) {
    if (style.has_own_cores) detail::confine_this_thread({cores[thread % cores.size()]});
    take_batches(thread, warm_up);
  };
  return work.run_on_threads(jobs, threads, prepare,
                             [&](int thread) { take_batches(thread, timed); });
}

outcome run_expert_pool(workload& work, const load& how, pool_style style) {
  const std::size_t stride = (work.largest_bytes() + 255) / 256 * 256;
  std::vector<polled_job> places(static_cast<std::size_t>(how.window()) * how.threads);
  const pinned_memory pinned = make_pinned_memory(stride * places.size());
  const device_memory device = make_device_memory(stride * places.size());
  std::memset(pinned.get(), 0, stride * places.size());
  for (std::size_t i = 0; i < places.size(); ++i) {
    places[i].is_alone = places.size() == 1;
    places[i].pinned = pinned.get() + i * stride;
    places[i].data = style == pool_style::mapped ? places[i].pinned : device.get() + i * stride;
    launch_work(places[i].stream.get(), nullptr, nullptr, 0, 0, 0);
  }

  std::atomic<std::size_t> next{0};
  // A thread's first call costs more than its others.
  const auto prepare = [](int /*thread*/) { check(cudaDeviceSynchronize()); };
  return work.run_on_threads(how.jobs, how.threads, prepare, [&](int thread) {
    const auto own = std::span(places).subspan(thread * how.window(), how.window());
    for (bool is_busy = true; std::exchange(is_busy, false);) {
      for (polled_job& place : own) {
        place.poll(work);
        if (place.awaited == polled_job::none && next < how.jobs) {
          if (const std::size_t job = next++; job < how.jobs) place.begin(work, job);
        }
        is_busy = is_busy || place.awaited != polled_job::none;
      }
    }
  });
}

}  // namespace sluice::bench
