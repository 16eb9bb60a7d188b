#include "workload.hpp"

#include <algorithm>
#include <cmath>
#include <future>
#include <latch>
#include <random>
#include <thread>
#include <utility>

namespace sluice::bench {
namespace {

constexpr long long long_job_ns = 20'000'000;

void in_parallel(std::size_t words, const std::function<void(std::size_t, std::size_t)>& body) {
  constexpr int threads = 8;
  on_threads(threads, [&](int i) { body(words * i / threads, words * (i + 1) / threads); });
}

void spin_until(const std::latch& open) {
  while (!open.try_wait()) std::this_thread::yield();
}

}  // namespace

workload workload::uniform(std::size_t jobs, std::size_t bytes) {
  const std::size_t words = bytes / sizeof(std::uint32_t);
  std::vector<job_spec> specs(jobs);
  for (std::size_t i = 0; i < jobs; ++i) specs[i] = {i * words, words, 0};
  return workload(std::move(specs));
}

workload workload::varied(std::size_t jobs, double long_share) {
  std::mt19937 random(1);
  std::uniform_real_distribution<> unit;
  std::vector<job_spec> specs(jobs);
  std::size_t next_word = 0;
  for (job_spec& each : specs) {
    each.first_word = next_word;
    each.words = static_cast<std::size_t>(1024 * std::pow(256.0, unit(random)));
    each.busy_ns =
        unit(random) < long_share ? long_job_ns : std::llround(20'000 + 180'000 * unit(random));
    next_word += each.words;
  }
  return workload(std::move(specs));
}

workload workload::named(const std::string& name) {
  if (name == "tiny") return uniform(std::size_t{1} << 18, 4096);
  return varied(16'000, name == "crowded" ? 0.10 : 0.02);
}

workload::workload(std::vector<job_spec> jobs)
    : jobs_(std::move(jobs)), latencies_s_(jobs_.size()) {
  for (const job_spec& each : jobs_) largest_words_ = std::max(largest_words_, each.words);
  const std::size_t words = jobs_.back().first_word + jobs_.back().words;
  input_ = std::make_unique_for_overwrite<std::uint32_t[]>(words);
  output_ = std::make_unique_for_overwrite<std::uint32_t[]>(words);
  in_parallel(words, [this](std::size_t from, std::size_t to) {
    for (std::size_t i = from; i < to; ++i) input_[i] = static_cast<std::uint32_t>(i) * 2654435761U;
    std::fill(output_.get() + from, output_.get() + to, 0);
  });
}

outcome workload::run(std::size_t count, const std::function<void()>& body) {
  return check(count, time(body));
}

outcome workload::run_on_threads(std::size_t count, int threads,
                                 const std::function<void(int)>& prepare,
                                 const std::function<void(int)>& body) {
  std::latch prepared(threads);
  std::latch started(1);
  std::latch ended(threads);
  cost spent{};
  on_threads(threads, [&](int thread) {
    // These hold back an exception, which would leave the other threads spinning.
    std::packaged_task<void(int)> first(prepare);
    std::packaged_task<void(int)> second(body);
    first(thread);
    prepared.count_down();
    if (thread == 0) {
      spin_until(prepared);
      spent = time([&] {
        started.count_down();
        second(thread);
        ended.count_down();
        spin_until(ended);
      });
    } else {
      spin_until(started);
      second(thread);
      ended.count_down();
      spin_until(ended);
    }
    first.get_future().get();
    second.get_future().get();
  });
  return check(count, spent);
}

cost workload::time(const std::function<void()>& body) {
  ++salt_;
  std::ranges::fill(latencies_s_, 0);
  return measure(body);
}

outcome workload::check(std::size_t count, cost spent) const {
  const job_spec& last = jobs_.at(count - 1);
  in_parallel(last.first_word + last.words, [this](std::size_t from, std::size_t to) {
    std::uint32_t differences = 0;
    for (std::size_t i = from; i < to; ++i) differences |= output_[i] ^ (input_[i] * 3 + salt_);
    require(differences == 0, "every job's result is right");
  });
  std::vector<double> short_latencies_s{0};
  for (std::size_t i = 0; i < count; ++i) {
    if (latencies_s_[i] > 0 && jobs_[i].busy_ns < long_job_ns) {
      short_latencies_s.push_back(latencies_s_[i]);
    }
  }
  const auto jobs = static_cast<double>(count);
  return {jobs / spent.wall_s, spent.cpu_s / jobs * 1e6, quantile(short_latencies_s, 0.99) * 1e3};
}

}  // namespace sluice::bench
