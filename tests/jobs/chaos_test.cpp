// Each job ends exactly once, with the right value or an error, whatever else goes on.

#include <atomic>
#include <deque>
#include <random>
#include <thread>

#include "support/property.hpp"
#include "support/scripted_driver.hpp"
#include "support/support.hpp"

namespace sluice::testing {
namespace {

using detail::status;
using std::chrono::microseconds;

/// Says yes with a given chance, from any thread.
class dice {
 public:
  explicit dice(std::uint64_t seed) : state_(seed) {}

  bool one_in(std::size_t odds) {
    std::uint64_t bits = state_.fetch_add(0x9e3779b97f4a7c15, std::memory_order_relaxed);
    bits = (bits ^ (bits >> 31)) * 0xbf58476d1ce4e5b9;
    return odds != 0 && (bits >> 33) % odds == 0;
  }

 private:
  std::atomic<std::uint64_t> state_;
};

struct tally {
  std::atomic<int> submitted{0};
  std::atomic<int> ended{0};
  std::atomic<int> succeeded{0};
  std::atomic<int> wrong{0};
  std::atomic<int> live_captures{0};
};

class submitter {
 public:
  submitter(runtime& gpu, tally& counts, std::uint32_t seed)
      : gpu_(gpu), counts_(counts), random_(seed) {}

  void submit_one() {
    const std::size_t count = roll(40) ? 600'000 : random_() % (roll(4) ? 30'000 : 300);
    const auto seed = static_cast<std::uint32_t>(random_());
    if (roll(6)) return run_one(sample_words(count, seed));
    std::optional<future<words>> job = submit_somehow(sample_words(count, seed));
    if (!job) return;
    ++counts_.submitted;
    previous_ = job->handle();
    const bool was_cancelled = roll(8) && job->cancel();
    auto check = [&counts = counts_, count, seed, was_cancelled](future<words> ended) {
      ++counts.ended;
      if (ended.failure()) return;
      ++counts.succeeded;
      if (was_cancelled || ended.get() != all_transformed(sample_words(count, seed)))
        ++counts.wrong;
    };
    if (roll(3)) {
      job->then(check);
    } else if (roll(2)) {
      set_.add(std::move(*job));
      set_checks_.emplace_back(check);
    } else {
      waiting_.emplace_back(std::move(*job), check);
    }
    if (roll(6)) collect();
  }

  void collect() {
    while (!set_.empty()) {
      auto ended = roll(4) ? set_.next_for(microseconds(20)) : set_.next();
      if (ended) set_checks_[ended->index](std::move(ended->job));
    }
    for (; !waiting_.empty(); waiting_.pop_front()) {
      auto& [job, check] = waiting_.front();
      if (roll(2)) job.wait_for(microseconds(20));
      job.wait();
      check(std::move(job));
    }
  }

 private:
  bool roll(unsigned odds) { return random_() % odds == 0; }

  job_options some_options() {
    job_options options;
    options.high_priority(roll(5)).declare_short(roll(3));
    if (roll(6) && previous_.valid()) options.after(previous_);
    if (roll(12)) options.timeout(microseconds(random_() % 500));
    return options;
  }

  void run_one(words data) {
    ++counts_.submitted;
    const words expected = all_transformed(data);
    const std::optional<error> failure = error_from([&] {
      if (gpu_.run(some_options(), transform_on_host(), inout(std::move(data))) != expected) {
        ++counts_.wrong;
      }
    });
    if (!failure) ++counts_.succeeded;
    ++counts_.ended;
  }

  std::optional<future<words>> submit_somehow(words data) {
    const job_options options = some_options();
    ++counts_.live_captures;
    const std::shared_ptr<void> capture(nullptr,
                                        [&counts = counts_](void*) { --counts.live_captures; });
    const auto dawdle = [capture, delay = microseconds(roll(4) ? random_() % 1500 : 0),
                         throws = roll(20)](job_context job, span<std::uint32_t>) {
      job.enqueue_on_host([delay] { std::this_thread::sleep_for(delay); });
      if (throws) throw std::runtime_error("planted");
    };
    const auto submit = [&](const auto& function) -> std::optional<future<words>> {
      if (roll(5)) return gpu_.try_submit(options, function, inout(std::move(data)));
      return gpu_.submit(options, function, inout(std::move(data)));
    };
    if (roll(2)) return submit(batched(transform_batch()));
    return roll(2) ? submit(transform_on_host()) : submit(stages(dawdle, transform_on_host()));
  }

  runtime& gpu_;
  tally& counts_;
  std::mt19937 random_;
  job_handle previous_;
  job_set<words> set_;
  std::vector<std::function<void(future<words>)>> set_checks_;
  std::deque<std::pair<future<words>, std::function<void(future<words>)>>> waiting_;
};

void run_in_chaos() {
  const std::size_t error_odds = pick_from<std::size_t>({0, 20, 200});
  const std::size_t delay_odds = pick_from<std::size_t>({0, 10});
  const auto seed = static_cast<std::uint32_t>(pick(0, 1 << 30));
  dice chance(seed);
  std::atomic<bool> is_troubled{false};
  const auto driver = std::make_shared<scripted_driver>([&](std::string_view call) {
    if (!is_troubled) return status::ok;
    if (chance.one_in(delay_odds)) std::this_thread::sleep_for(microseconds(100));
    return call != "release" && chance.one_in(error_odds) ? status::unknown : status::ok;
  });
  const std::size_t budget = pick_from<std::size_t>({256 << 10, 4 << 20, 256 << 20});
  const std::size_t thread_count = pick(1, 6);
  const bool is_cut_short = pick(0, 4) == 4;
  // Streams that are held make the scheduler work as in a crowd.
  const bool is_crowded = pick(0, 2) == 0;
  const unsigned held = is_crowded ? 5 : 0;
  gate kernels;
  tally counts;
  {
    runtime gpu({.back_end = back_end::host,
                 .device_budget_bytes = budget,
                 .pinned_budget_bytes = budget,
                 .max_jobs = held + pick_from<std::size_t>({1, 3, 50, 8192}),
                 .streams = held + pick_from({1U, 3U, 16U}),
                 .workers = pick_from({1U, 4U}),
                 .wait = pick_from({wait_mode::adaptive, wait_mode::sleep}),
                 .mapped_job_bytes = pick_from<std::size_t>({0, 64 << 10})},
                driver);
    for (unsigned i = 0; i < held; ++i) static_cast<void>(gpu.submit(hold_on_host{&kernels}));
    kernels.await_arrivals(held);
    is_troubled = true;
    std::vector<std::jthread> threads;
    threads.reserve(thread_count);
    for (std::uint32_t t = 0; t < thread_count; ++t) {
      threads.emplace_back([&, t] {
        submitter own(gpu, counts, seed + t);
        for (int i = 0; i < 60; ++i) {
          if (is_cut_short && t == 0 && i == 30) {
            kernels.open();
            gpu.shutdown(shutdown_mode::cancel);
          }
          own.submit_one();
        }
        own.collect();
      });
    }
    threads.clear();
    kernels.open();
    gpu.shutdown();
    is_troubled = false;
    const runtime_statistics figures = gpu.statistics();
    must_hold(holds_nothing(gpu), "nothing is held at the end");
    must_hold(figures.device.peak_live_bytes <= budget && figures.pinned.peak_live_bytes <= budget,
              "the budgets hold");
    must_hold(
        figures.jobs_succeeded + figures.jobs_failed == std::uint64_t{held} + counts.submitted,
        "the runtime ended each job once");
  }
  must_hold(counts.ended == counts.submitted, "each job's end was seen once");
  must_hold(counts.wrong == 0, "every value is right, and no cancelled job has one");
  must_hold(counts.succeeded > 0 || is_cut_short, "jobs succeed");
  must_hold(counts.live_captures == 0, "every capture was destroyed");
  must_hold(driver->live_allocations == 0 && driver->live_streams == 0,
            "the driver has it all back");
  must_hold(driver->unbound_calls == 0, "every thread was bound");
}

TEST(chaos, each_job_ends_exactly_once_under_delays_errors_and_cancellations) {
  for_all(40, run_in_chaos);
}

}  // namespace
}  // namespace sluice::testing
