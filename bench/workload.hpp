#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "session.hpp"

namespace sluice::bench {

struct job_spec {
  std::size_t first_word;
  std::size_t words;
  long long busy_ns;
};

struct outcome {
  double jobs_per_s = 0;
  double cpu_us_per_job = 0;
  double short_p99_ms = 0;  ///< 0 unless the jobs' latencies were noted.
};

/// Jobs over pageable memory. Each must turn its input words into `word * 3 + salt()`, and keep a
/// GPU thread busy for its busy_ns. The salt changes with every run, so stale results are caught.
class workload {
 public:
  static workload uniform(std::size_t jobs, std::size_t bytes);
  /// 4 KiB to 1 MiB, log-uniform. `long_share` of them run 20 ms, and the rest 20 to 200 us.
  static workload varied(std::size_t jobs, double long_share);
  /// "tiny", "mixed" or "crowded".
  static workload named(const std::string& name);

  const std::vector<job_spec>& jobs() const { return jobs_; }
  std::size_t largest_bytes() const { return largest_words_ * sizeof(std::uint32_t); }
  std::uint32_t salt() const { return salt_; }
  std::span<const std::uint32_t> input(std::size_t job) const {
    return {input_.get() + jobs_[job].first_word, jobs_[job].words};
  }
  std::span<std::uint32_t> output(std::size_t job) {
    return {output_.get() + jobs_[job].first_word, jobs_[job].words};
  }
  void note_latency(std::size_t job, double seconds) { latencies_s_[job] = seconds; }

  /// Both sides of expert.tiny take the jobs from this one on through just before the clock starts,
  /// so that both have their pinned memory in the cache.
  std::size_t first_warm_up_job() const { return jobs_.size() - jobs_.size() / 8; }

  /// Times `body`, which does the first `count` jobs, and checks every word of their results.
  outcome run(std::size_t count, const std::function<void()>& body);
  /// The same for `body(0)` to `body(threads - 1)`. The clock starts once each of as many threads
  /// has called `prepare` and is spinning, and stops before they are joined.
  outcome run_on_threads(std::size_t count, int threads, const std::function<void(int)>& prepare,
                         const std::function<void(int)>& body);

 private:
  explicit workload(std::vector<job_spec> jobs);
  cost time(const std::function<void()>& body);
  outcome check(std::size_t count, cost spent) const;

  std::vector<job_spec> jobs_;
  std::vector<double> latencies_s_;
  std::size_t largest_words_ = 0;
  std::unique_ptr<std::uint32_t[]> input_;
  std::unique_ptr<std::uint32_t[]> output_;
  std::uint32_t salt_ = 0;
};

/// How a workload is run. The jobs in flight are shared equally among the threads.
struct load {
  std::size_t jobs;
  int in_flight;
  int threads = 4;

  int window() const { return in_flight > threads ? in_flight / threads : 1; }
  std::size_t first_of(int thread) const { return jobs * thread / threads; }
};

}  // namespace sluice::bench
