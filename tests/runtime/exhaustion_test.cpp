// Every job ends, and nothing aborts, when the heap or the supply of threads runs out.

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "support/scripted_driver.hpp"
#include "support/support.hpp"

namespace {

// Allocations are numbered, and those from first_failing to last_failing fail.
std::atomic<long> allocations{0};
std::atomic<long> first_failing{-1};
std::atomic<long> last_failing{-1};

void* try_allocate(std::size_t bytes, std::size_t alignment = alignof(std::max_align_t)) {
  const long number = allocations++;
  if (number >= first_failing && number <= last_failing) return nullptr;
  return std::aligned_alloc(alignment, sluice::detail::round_up(bytes + 1, alignment));
}

void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

}  // namespace

void* operator new(std::size_t bytes) { return or_throw(try_allocate(bytes)); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return try_allocate(bytes);
}
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return or_throw(try_allocate(bytes, static_cast<std::size_t>(alignment)));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }

namespace sluice::testing {
namespace {

using namespace std::chrono_literals;

// Runs `work` on a new runtime with each of its allocations failing in turn: that one alone, and
// then all from that one on. `work` may throw, and returns whether its results are right.
void fail_each_allocation(const std::function<bool(runtime&)>& work) {
  for (const long failing : {1L, 1L << 40}) {
    for (long skipped = 0;; ++skipped) {
      const auto driver = std::make_shared<scripted_driver>();
      bool is_right = true;
      bool has_failed = false;
      {
        runtime gpu({.back_end = back_end::host,
                     .pinned_budget_bytes = 32 << 20,
                     .streams = 2,
                     .workers = 2,
                     .on_error = [](const error&) {}},
                    driver);
        first_failing = allocations + skipped;
        last_failing = first_failing + failing - 1;
        try {
          is_right = work(gpu);
        } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): any error will do.
        }
        gpu.shutdown();
        has_failed = allocations > first_failing;
        last_failing = -1;
        if (gpu.statistics().cache.objects != 0) gpu.trim();
        // A worker may still be dropping a result that nobody took.
        ASSERT_TRUE(eventually([&] { return static_cast<bool>(holds_nothing(gpu)); }))
            << "at allocation " << skipped;
      }
      ASSERT_TRUE(is_right) << "at allocation " << skipped;
      ASSERT_EQ(driver->live_allocations + driver->live_streams + driver->live_pins, 0);
      if (has_failed) continue;
      EXPECT_GT(skipped, 5);
      break;
    }
  }
}

TEST(heap_exhaustion, in_ordinary_batch_and_failing_jobs) {
  fail_each_allocation([](runtime& gpu) {
    job_set<words> jobs;
    jobs.add(gpu.submit(stages(do_nothing(), transform_on_host()), inout(words(9, 1))));
    jobs.add(gpu.submit(batched(transform_batch()), inout(words(9, 1))));
    jobs.add(gpu.submit(job_options().declare_short(), transform_on_host(), inout(words(9, 1))));
    gpu.submit(job_options("a name too long for a string's own storage"),
               [](job_context job) {
                 job.scratch<int>(9);
                 throw 42;
               })
        .then([](future<void> ended) { ended.get(); });
    bool is_right = true;
    while (auto ended = jobs.next()) is_right = ended->job.get() == words(9, 4) && is_right;
    return is_right;
  });
}

TEST(heap_exhaustion, in_dynamic_batches_graphs_and_cached_objects) {
  const auto transform = [](job_context job, span<std::uint32_t> data) {
    job.cached<words>("a key too long for a string's own storage", [] { return words(9); });
    job.workspace(9);
    transform_on_host()(job, data);
  };
  fail_each_allocation([&](runtime& gpu) {
    job_set<words> jobs;
    jobs.add(gpu.submit(dynamic_batch(replayed(transform)), inout(words(9, 1))));
    jobs.add(gpu.submit(dynamic_batch(replayed(transform)), inout(words(9, 1))));
    bool is_right = true;
    while (auto ended = jobs.next()) is_right = ended->job.get() == words(9, 4) && is_right;
    return is_right;
  });
}

TEST(heap_exhaustion, in_dependencies_deadlines_and_cancellations) {
  words borrowed(9);
  fail_each_allocation([&](runtime& gpu) {
    auto first = gpu.submit(job_options().timeout(1h), transform_on_host(), inout(words(9, 1)));
    auto cancelled = gpu.submit(job_options().after(first), do_nothing(),
                                in(gpu.submit(do_nothing(), in(borrowed), out_device<int>(9))));
    cancelled.cancel();
    return gpu.submit(transform_on_host(), inout(std::move(first))).get() == words(9, 13);
  });
}

TEST(heap_exhaustion, in_large_arguments_and_copies) {
  const words input = sample_words(530'000);
  words output(input.size());
  fail_each_allocation([&](runtime& gpu) {
    device_buffer<std::uint32_t> there(gpu, 9);
    gpu.copy(there, words(9, 1)).get();
    const auto pass_on = [](job_context job, auto from, auto to) {
      job.enqueue_on_host([=] { to[to.size() - 1] = from[from.size() - 1]; });
    };
    output.back() = 0;
    gpu.submit(pass_on, in(input), out(output)).get();
    return output.back() == input.back();
  });
}

TEST(heap_exhaustion, in_files) {
  const file_range file(::testing::TempDir() + "sluice-heap-" + std::to_string(getpid()), 0, 36);
  fail_each_allocation([&](runtime& gpu) {
    device_buffer<std::uint32_t> there(gpu, 9);
    gpu.copy(there, words(9, 1)).get();
    gpu.copy(file, there).get();
    gpu.submit(transform_on_host(), inout<std::uint32_t>(file)).get();
    return true;
  });
  std::remove(file.path().c_str());
}

TEST(heap_exhaustion, in_tiles) {
  const words input = sample_words(64);
  fail_each_allocation([&](runtime& gpu) {
    words output(input.size());
    for_each_tile(gpu, host_view<std::uint32_t>(output.data(), {8, 8}),
                  host_view<const std::uint32_t>(input.data(), {8, 8}), do_nothing(),
                  {.tile_shape = extent{8, 4}})
        .get();
    return true;
  });
}

TEST(heap_exhaustion, in_items) {
  fail_each_allocation([](runtime& gpu) {
    words items(1500, 1);
    for_each_item(gpu, batched(transform_batch()), inout_each(items)).get();
    return items == words(1500, 4);
  });
}

// A job meets this call only if it happens to run long.
TEST(heap_exhaustion, in_recording_the_blocking_event) {
  for (long skipped = 0;; ++skipped) {
    scripted_driver driver;
    detail::stream_handle stream{};
    ASSERT_EQ(driver.create_stream(priority::normal, stream), detail::status::ok);
    first_failing = allocations + skipped;
    last_failing = 1L << 40;
    const detail::status result = driver.record_blocking_event(stream);
    last_failing = -1;
    if (result == detail::status::ok) driver.await_blocking_event();
    driver.destroy_stream(stream);
    if (result == detail::status::ok) break;
    EXPECT_EQ(result, detail::status::out_of_memory);
  }
}

// With no heap, exceptions come out of a small reserve, and the process aborts once that is empty.
TEST(heap_exhaustion, makes_no_exception_for_each_job_that_fails) {
  gate held;
  runtime gpu(on_host());
  const auto first = gpu.submit(hold_on_host{&held});
  const auto one = gpu.submit(job_options().after(first), do_nothing());
  const auto other = gpu.submit(job_options().after(first), do_nothing());
  held.await_arrivals(1);
  first_failing = allocations.load();
  last_failing = 1L << 40;
  one.cancel();
  other.cancel();
  last_failing = -1;
  held.open();
  EXPECT_EQ(code_of(one), errc::out_of_memory);
  EXPECT_TRUE(one.failure() == other.failure());
}

/// While it lives, a new thread asks for a stack that no address space holds.
class no_more_threads {
 public:
  no_more_threads() {
    pthread_getattr_default_np(&usual_);
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, std::size_t{1} << 60);
    pthread_setattr_default_np(&huge);
    pthread_attr_destroy(&huge);
  }
  no_more_threads(const no_more_threads&) = delete;
  no_more_threads& operator=(const no_more_threads&) = delete;
  ~no_more_threads() {
    pthread_setattr_default_np(&usual_);
    pthread_attr_destroy(&usual_);
  }

 private:
  pthread_attr_t usual_{};
};

TEST(thread_exhaustion, is_reported_as_that) {
  runtime gpu(on_host());
  device_buffer<std::uint32_t> there(gpu, 9);
  {
    const no_more_threads refusing;
    EXPECT_TRUE(is_error(error_from([] { const runtime other(on_host()); }), errc::no_thread));
    EXPECT_EQ(code_of(gpu.copy(there, words(9))), std::nullopt) << "a small copy needs none";
    EXPECT_TRUE(is_error(error_of(gpu.copy(there, words(9), {copy_policy::least_cpu})),
                         errc::no_thread, "thread"));
    EXPECT_TRUE(is_error(error_of(gpu.submit(batched(transform_batch()), inout(words(9)))),
                         errc::no_thread, "thread"));
  }
  EXPECT_EQ(gpu.submit(batched(transform_batch()), inout(words(9, 1))).get(), words(9, 4));
}

TEST(thread_exhaustion, ends_a_job_that_a_function_waits_for_and_no_thread_can_run) {
  runtime gpu({.back_end = back_end::host, .memory_patience = 10ms, .streams = 4, .workers = 1});
  const no_more_threads refusing;
  const auto outer = gpu.submit([&](job_context) {
    const auto first = gpu.submit(do_nothing());
    gpu.submit(job_options().after(first), do_nothing()).get();
  });
  // This thread must not wait, or it would call the function itself and leave the worker free.
  ASSERT_TRUE(eventually([&] { return outer.is_done(); }));
  EXPECT_TRUE(is_error(error_of(outer), errc::no_thread, "a job function waits for it"));
}

TEST(thread_exhaustion, has_a_function_run_the_items_that_it_waits_for) {
  runtime gpu({.back_end = back_end::host, .streams = 2, .workers = 1, .transfer_threads = 1});
  // Starts the threads of both streams.
  gate both;
  const std::array held{gpu.submit(hold_on_host{&both}), gpu.submit(hold_on_host{&both})};
  both.await_arrivals(2);
  both.open();
  for (const future<void>& each : held) each.wait();

  const no_more_threads refusing;
  // Takes every worker that there is, but for the one that must stay free to poll.
  gate stuck;
  const std::size_t spare = gpu.statistics().threads - 2;
  for (std::size_t i = 0; i < spare; ++i) {
    gpu.submit(batched(transform_batch()), inout(words(1))).then([&](auto) { stuck.pass(); });
  }
  stuck.await_arrivals(spare);
  words items(5000, 1);
  const auto outer = gpu.submit([&](job_context) {
    for_each_item(gpu, batched(transform_batch()), inout_each(items)).get();
  });
  EXPECT_TRUE(eventually([&] { return outer.is_done(); }));
  stuck.open();
  EXPECT_EQ(code_of(outer), std::nullopt);
  EXPECT_EQ(items, words(5000, 4));
  gpu.shutdown();
}

}  // namespace
}  // namespace sluice::testing
