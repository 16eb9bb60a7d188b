// replayed() on the host back end, whose graphs are lists of what the stream was given.

#include <atomic>
#include <thread>

#include "support/scripted_driver.hpp"
#include "support/support.hpp"

namespace sluice::testing {
namespace {

/// Adds `captured` and `given` to every word.
struct counted_addition {
  void operator()(job_context job, span<const std::uint32_t> from, span<std::uint32_t> to,
                  std::uint32_t given) const {
    ++*calls;
    const span<std::uint32_t> between = job.scratch<std::uint32_t>(from.size());
    job.enqueue_on_host([=, added = static_cast<std::uint32_t>(captured)] {
      for (std::size_t i = 0; i < from.size(); ++i) between[i] = from[i] + added;
    });
    job.enqueue_on_host([=] {
      for (std::size_t i = 0; i < from.size(); ++i) to[i] = between[i] + given;
    });
  }

  std::atomic<int>* calls;
  std::uint64_t captured = 0;  // So that there is no padding, which clang cannot clear.
};

words plus(words all, std::uint32_t added) {
  for (std::uint32_t& each : all) each += added;
  return all;
}

class replay : public ::testing::Test {
 protected:
  ::testing::AssertionResult adds(runtime& gpu, std::size_t count, std::uint32_t captured = 1,
                                  std::uint32_t given = 2) {
    const words input = sample_words(count, ++seed);
    const words output = gpu.run(replayed(counted_addition{&calls, captured}), in(input),
                                 out<std::uint32_t>(count), given);
    return ::testing::AssertionResult(output == plus(input, captured + given));
  }

  std::atomic<int> calls{0};
  std::atomic<std::uint32_t> seed{0};
};

TEST_F(replay, captures_once_for_each_size_whatever_route_its_arguments_take) {
  runtime gpu(on_host());
  for (int round = 0; round < 3; ++round) {
    for (const std::size_t count : {0, 1, 1000, 100'000, 1'000'000}) EXPECT_TRUE(adds(gpu, count));
  }
  EXPECT_EQ(calls, 5);
  EXPECT_EQ(gpu.statistics().cache.reused, 10U);
  gpu.trim();
  EXPECT_EQ(gpu.statistics().cache.bytes, 0U);
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST_F(replay, never_uses_the_graph_of_another_capture_or_plain_argument) {
  runtime gpu(on_host());
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(adds(gpu, 10, 1, 2));
    EXPECT_TRUE(adds(gpu, 10, 1, 5));
    EXPECT_TRUE(adds(gpu, 10, 7, 2));
  }
  EXPECT_EQ(calls, 3);
}

TEST_F(replay, tells_borrowed_device_memory_by_its_address_and_copies_what_is_owned) {
  runtime gpu(on_host());
  const auto function = replayed(counted_addition{&calls});
  device_buffer<std::uint32_t> first(gpu, 100);
  device_buffer<std::uint32_t> second(gpu, 100);
  std::vector<device_buffer<std::uint32_t>> results;
  for (std::uint32_t round = 0; round < 6; ++round) {
    auto& source = round % 2 == 0 ? first : second;
    gpu.copy(source, sample_words(100, round)).get();
    results.push_back(gpu.run(function, in(source), out_device<std::uint32_t>(100), 4U));
  }
  for (std::uint32_t round = 0; round < 6; ++round) {
    words result(100);
    gpu.copy(result, results[round]).get();
    EXPECT_EQ(result, plus(sample_words(100, round), 4));
  }
  EXPECT_EQ(calls, 2);
}

TEST_F(replay, gives_jobs_that_run_together_a_graph_each) {
  const auto driver = std::make_shared<scripted_driver>();
  {
    runtime_options options = on_host();
    options.cache_objects = 3;
    runtime gpu(options, driver);
    std::vector<std::jthread> clients;
    clients.reserve(4);
    for (std::size_t client = 0; client < 4; ++client) {
      clients.emplace_back([&, client] {
        for (std::size_t i = 0; i < 100; ++i) EXPECT_TRUE(adds(gpu, 1 + (i + client) % 3));
      });
    }
  }
  EXPECT_EQ(driver->live_graphs, 0);
  EXPECT_EQ(driver->live_allocations, 0);
  EXPECT_EQ(driver->unbound_calls, 0);
}

TEST_F(replay, is_right_without_a_kept_graph_when_the_cache_is_too_small) {
  // Too small for the arguments, and then only for the function's scratch memory.
  for (const std::size_t cache_bytes : {1 << 10, 17 << 10}) {
    runtime_options options = on_host();
    options.cache_bytes = cache_bytes;
    runtime gpu(options);
    calls = 0;
    EXPECT_TRUE(adds(gpu, 1024));
    EXPECT_TRUE(adds(gpu, 1024));
    EXPECT_EQ(calls, 2);
    EXPECT_TRUE(holds_nothing(gpu));
  }
}

TEST_F(replay, captures_again_if_spoilt_and_says_so_if_that_never_works) {
  std::atomic<int> spoilt{2};
  runtime gpu(on_host(), std::make_shared<scripted_driver>([&](std::string_view call) {
                return call == "end_capture" && spoilt-- > 0 ? detail::status::capture_invalidated
                                                             : detail::status::ok;
              }));
  EXPECT_TRUE(adds(gpu, 10));
  EXPECT_EQ(calls, 3);
  spoilt = 100;
  EXPECT_TRUE(
      is_error(error_from([&] { adds(gpu, 11); }), errc::unsupported, "cannot be captured"));
  spoilt = 0;
  EXPECT_TRUE(adds(gpu, 11));
}

TEST_F(replay, refuses_what_a_graph_cannot_do_and_passes_on_what_the_function_throws) {
  runtime gpu(on_host());
  const auto repeats = [](job_context job) { job.repeat(); };
  const auto uses_the_stream = [](job_context job) { job.per_stream<int>([] { return 1; }); };
  const auto throws = [](job_context) { throw std::runtime_error("no model"); };
  EXPECT_TRUE(is_error(error_of(gpu.submit(replayed(repeats))), errc::unsupported, "repeat()"));
  EXPECT_TRUE(
      is_error(error_of(gpu.submit(replayed(uses_the_stream))), errc::unsupported, "cached()"));
  EXPECT_TRUE(is_error(error_of(gpu.submit(replayed(throws))), errc::job_threw, "no model"));
  EXPECT_EQ(gpu.statistics().cache.objects, 0U);
  EXPECT_TRUE(adds(gpu, 10));
}

TEST_F(replay, makes_a_handle_outside_the_graph_and_keeps_it_as_long_as_the_graph) {
  runtime_options options = on_host();
  options.cache_objects = 2;
  runtime gpu(options);
  const auto reads_handle = [set_ups = &calls](job_context job, span<int> result) {
    const auto make = [&] {
      job.enqueue_on_host([set_ups] { ++*set_ups; });
      return std::make_unique<int>(42);
    };
    const int* const handle = job.cached<std::unique_ptr<int>>("handle", make, {0, true}).get();
    job.enqueue_on_host([=] { result[0] = *handle; });
  };
  const auto takes_another = [](job_context job) { job.cached<int>(7, [] { return 0; }); };
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(gpu.run(replayed(reads_handle), out<int>(1)).front(), 42);
    EXPECT_EQ(gpu.run(replayed(reads_handle), out<int>(1)).front(), 42);
    if (round == 0) {
      EXPECT_EQ(calls, 1);
    }
    gpu.run(takes_another);
  }
}

}  // namespace
}  // namespace sluice::testing
