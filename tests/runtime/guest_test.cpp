// Living beside the caller's allocators, threads, streams, devices and launchers.

#include <array>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <map>
#include <thread>

#include "sluice/adapters/pmr.hpp"
#include "sluice/adapters/scratch_allocator.hpp"
#include "support/scripted_driver.hpp"
#include "support/support.hpp"

namespace sluice::testing {
namespace {

using namespace std::chrono_literals;
using detail::status;

/// Sets variables, or with null unsets them, until the test ends.
class environment {
 public:
  environment() = default;
  environment(const environment&) = delete;
  environment& operator=(const environment&) = delete;
  ~environment() {
    for (const auto& [name, value] : before_) assign(name, value ? value->c_str() : nullptr);
  }

  void set(const std::string& name, const char* value) {
    const char* const old = std::getenv(name.c_str());
    before_.emplace(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    assign(name, value);
  }

 private:
  static void assign(const std::string& name, const char* value) {
    value != nullptr ? setenv(name.c_str(), value, 1) : unsetenv(name.c_str());
  }

  std::map<std::string, std::optional<std::string>> before_;
};

TEST(upstream, gives_all_memory_and_gets_all_of_it_back) {
  std::atomic<long> bytes_out{0};
  const upstream_allocator own{[&](std::size_t bytes) {
                                 bytes_out += static_cast<long>(bytes);
                                 return std::aligned_alloc(256, bytes);
                               },
                               [&](void* memory, std::size_t bytes) {
                                 bytes_out -= static_cast<long>(bytes);
                                 std::free(memory);
                               }};
  const auto driver = std::make_shared<scripted_driver>();
  {
    runtime gpu({.streams = 2, .device_upstream = own, .pinned_upstream = own}, driver);
    const words input = sample_words(50'000);
    EXPECT_EQ(gpu.submit(transform_on_host{}, inout(words(input))).get(), all_transformed(input));
    EXPECT_GE(bytes_out, 400'000);
    EXPECT_EQ(driver->live_allocations, 0);
  }
  EXPECT_EQ(bytes_out, 0);
}

TEST(upstream, that_throws_or_misaligns_fails_only_the_allocation) {
  alignas(256) static std::array<char, 512> memory;
  int returned = 0;
  const auto failure_with = [&](std::function<void*(std::size_t)> allocate) {
    runtime_options options = on_host();
    options.device_upstream = {std::move(allocate), [&](void*, std::size_t) { ++returned; }};
    runtime gpu(options);
    auto failure = error_from([&] { device_buffer<int>(gpu, 1); });
    EXPECT_TRUE(holds_nothing(gpu));
    return failure;
  };
  EXPECT_TRUE(is_error(failure_with([](std::size_t) -> void* { throw std::bad_alloc(); }),
                       errc::out_of_memory));
  EXPECT_TRUE(is_error(failure_with([](std::size_t) { return &memory[16]; }),
                       errc::invalid_argument, "aligned to 256"));
  EXPECT_EQ(returned, 1);
}

TEST(pmr, containers_live_in_the_pinned_pool_and_may_outlive_the_runtime) {
  auto gpu = std::make_unique<runtime>(on_host());
  pmr::pinned_resource pinned(*gpu);
  const words input = sample_words(1000);
  std::pmr::vector<std::uint32_t> data(input.begin(), input.end(), &pinned);
  EXPECT_EQ(gpu->statistics().pinned.live_bytes, 4096U);
  gpu->submit(transform_on_host{}, inout(data)).get();
  gpu.reset();
  EXPECT_EQ(words(data.begin(), data.end()), all_transformed(input));
}

TEST(pmr, honours_alignments_and_refuses_impossible_sizes) {
  runtime gpu(on_host());
  pmr::pinned_resource pinned(gpu);
  const host_buffer<char> shifts_the_rest(gpu, 1);
  for (const std::size_t alignment : {1, 256, 4096, 65536}) {
    void* const memory = pinned.allocate(0, alignment);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory) % alignment, 0U);
    pinned.deallocate(memory, 0, alignment);
    EXPECT_EQ(gpu.statistics().pinned.live_bytes, 256U);
  }
  const auto failure_of = [&](std::size_t bytes) {
    return error_from([&] { static_cast<void>(pinned.allocate(bytes, 4096)); });
  };
  EXPECT_TRUE(is_error(failure_of(std::size_t{1} << 50), errc::too_large));
  EXPECT_TRUE(is_error(failure_of(SIZE_MAX), errc::invalid_argument));
}

TEST(scratch_allocator, reuses_what_the_job_has_deallocated_and_nothing_else) {
  runtime gpu({.back_end = back_end::host, .device_budget_bytes = 1 << 20, .streams = 1});
  const auto allocate_often = [](job_context job) {
    const scratch_allocator<int> allocator(job);
    int* const kept = allocator.allocate(100'000);
    for (int i = 0; i < 100; ++i) {
      int* const brief = allocator.allocate(100'000 - i);
      EXPECT_NE(brief, kept);
      allocator.deallocate(brief, 100'000 - i);
    }
  };
  gpu.submit(allocate_often).get();
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST(per_stream, objects_can_share_themselves_and_need_no_virtual_destructor) {
  struct sharing : std::enable_shared_from_this<sharing> {};
  // NOLINTNEXTLINE(*-virtual-class-destructor,clang-diagnostic-non-virtual-dtor): it is the test.
  struct polymorphic {
    virtual int value() { return 1; }
  };
  runtime gpu(on_host());
  gpu.run([](job_context job) {
    auto& kept = job.per_stream<sharing>([] { return sharing(); });
    EXPECT_EQ(kept.shared_from_this().get(), &kept);
    EXPECT_EQ(job.per_stream<polymorphic>([] { return polymorphic(); }).value(), 1);
  });
}

TEST(per_stream, makes_one_handle_for_each_stream_and_destroys_it_with_the_runtime) {
  gate held;
  auto token = std::make_shared<int>();
  {
    runtime gpu({.back_end = back_end::host, .streams = 2});
    const auto use = [&](job_context job) {
      job.per_stream<std::shared_ptr<int>>([&] { return token; });
      hold_on_host{&held}(job);
    };
    for (int i = 0; i < 10; ++i) static_cast<void>(gpu.submit(use));
    held.await_arrivals(2);
    held.open();
    gpu.shutdown();
    EXPECT_EQ(token.use_count(), 3);
  }
  EXPECT_EQ(token.use_count(), 1);
}

TEST(executor, gets_the_callback_and_decides_when_and_where_it_runs) {
  std::deque<std::function<void()>> queue;
  words result;
  {
    runtime gpu(on_host());
    gpu.submit(transform_on_host{}, inout(sample_words(9)))
        .then([&](std::function<void()> call) { queue.push_back(std::move(call)); },
              [&](future<words> job) { result = job.get(); });
  }
  ASSERT_EQ(queue.size(), 1U);
  EXPECT_TRUE(result.empty());
  queue.front()();
  EXPECT_EQ(result, all_transformed(sample_words(9)));
}

TEST(ranges, carry_the_name_of_a_job_and_close_even_if_it_throws) {
  struct recording_driver : scripted_driver {
    void push_range(const char* name) override { log.append("<").append(name); }
    void pop_range() override { log += ">"; }
    std::string log;
  };
  const auto driver = std::make_shared<recording_driver>();
  runtime gpu(on_host(), driver);
  gpu.submit(job_options("blur"), [&](job_context /*job*/) { driver->log += " inside"; }).get();
  gpu.submit(do_nothing{}).get();
  gpu.submit(job_options("bad"), [](job_context /*job*/) { throw 1; }).wait();
  EXPECT_EQ(driver->log, "<blur inside><bad>");
}

/// Passes for a GPU, whose one event has the status `answer`.
struct event_driver : scripted_driver {
  event_driver() { reported.device.back_end = back_end::cuda; }
  status query_event(detail::event_handle /*event*/) override {
    ++polls;
    return answer;
  }
  CUevent_st* event() { return reinterpret_cast<CUevent_st*>(this); }

  std::atomic<status> answer{status::not_ready};
  std::atomic<int> polls{0};
};

TEST(when_done, holds_back_only_the_jobs_that_come_after_it) {
  const auto driver = std::make_shared<event_driver>();
  runtime gpu(on_host(), driver);
  auto later = gpu.submit(job_options().after(gpu.when_done(driver->event())), do_nothing{});
  gpu.submit(do_nothing{}).get();
  ASSERT_TRUE(eventually([&] { return driver->polls > 3; }));
  EXPECT_FALSE(later.is_done());
  driver->answer = status::ok;
  later.get();
}

TEST(when_done, ends_by_cancel_deadline_error_or_shutdown) {
  const auto driver = std::make_shared<event_driver>();
  runtime gpu(on_host(), driver);
  const future<void> cancelled = gpu.when_done(driver->event());
  EXPECT_TRUE(cancelled.cancel());
  EXPECT_EQ(code_of(cancelled), errc::cancelled);
  EXPECT_EQ(code_of(gpu.when_done(driver->event(), job_options().timeout(2ms))),
            errc::deadline_exceeded);
  driver->answer = status::illegal_address;
  EXPECT_EQ(code_of(gpu.when_done(driver->event())), errc::driver_error);
  EXPECT_FALSE(gpu.health()) << "the fault was in another context";
  driver->answer = status::not_ready;
  const future<void> left = gpu.when_done(driver->event());
  EXPECT_TRUE(gpu.shutdown(shutdown_mode::cancel));
  EXPECT_EQ(code_of(left), errc::cancelled);
}

TEST(when_idle, refuses_default_streams_and_the_host_back_end) {
  runtime gpu(on_host(), std::make_shared<event_driver>());
  for (const std::uintptr_t stream : {0, 2}) {
    EXPECT_TRUE(is_error(error_of(gpu.when_idle(reinterpret_cast<CUstream_st*>(stream))),
                         errc::invalid_argument, "cudaStreamLegacy"));
  }
  EXPECT_EQ(code_of(gpu.when_done(nullptr)), errc::invalid_argument);
  runtime host(on_host());
  EXPECT_EQ(code_of(host.when_idle(reinterpret_cast<CUstream_st*>(1))), errc::unsupported);
}

TEST(several_devices, each_have_a_runtime_and_buffers_of_their_own) {
  environment variables;
  variables.set("SLUICE_HOST_DEVICES", "3");
  ASSERT_EQ(device_count(back_end::host), 3);
  runtime first({.back_end = back_end::host, .device = 0, .streams = 2});
  runtime last({.back_end = back_end::host, .device = 2, .streams = 2});
  EXPECT_EQ(last.device().device, 2);
  const device_buffer<int> on_first(first, 10);
  EXPECT_TRUE(is_error(error_of(last.submit(do_nothing{}, in(on_first))), errc::invalid_argument,
                       "another device"));
  EXPECT_TRUE(is_error(error_from([] { runtime({.back_end = back_end::host, .device = 3}); }),
                       errc::no_device, "has 3"));
  variables.set("SLUICE_HOST_DEVICES", "many");
  EXPECT_TRUE(is_error(error_from([] { device_count(back_end::host); }), errc::invalid_argument));
}

TEST(several_devices, are_only_ever_called_by_threads_bound_to_them) {
  std::vector<std::shared_ptr<scripted_driver>> drivers;
  {
    std::deque<runtime> gpus;
    for (int device = 0; device < 3; ++device) {
      drivers.push_back(
          std::make_shared<scripted_driver>(nullptr, detail::open_host_driver(device)));
      gpus.emplace_back(on_host(), drivers.back());
    }
    for (const std::size_t count : {10, 50'000, 600'000}) {
      // One device's worker allocates on, submits to and waits for the others.
      const words input = sample_words(count);
      std::atomic<bool> is_done{false};
      gpus[0].submit(transform_on_host{}, inout(words(input))).then([&](future<words> first) {
        const device_buffer<int> elsewhere(gpus[1], count);
        auto second = gpus[1].submit(batched(transform_batch{}), inout(std::move(first)));
        const words result = gpus[2].submit(transform_on_host{}, inout(std::move(second))).get();
        EXPECT_TRUE(result == all_transformed(all_transformed(all_transformed(input))));
        gpus[2].trim();
        is_done = true;
      });
      ASSERT_TRUE(eventually([&] { return is_done.load(); }));
    }
    gpus[0].shutdown();
    drivers[0]->poison();
    EXPECT_TRUE(is_error(gpus[0].health(), errc::device_lost));
    EXPECT_FALSE(gpus[1].health());
  }
  for (const auto& driver : drivers) {
    EXPECT_GT(driver->queries, 0);
    EXPECT_EQ(driver->unbound_calls, 0);
  }
}

class launcher : public ::testing::Test {
 protected:
  static constexpr std::array outermost_first{"SLURM_LOCALID", "MV2_COMM_WORLD_LOCAL_RANK",
                                              "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK",
                                              "LOCAL_RANK"};
  void SetUp() override {
    for (const char* name : outermost_first) variables.set(name, nullptr);
  }

  environment variables;
};

TEST_F(launcher, that_is_innermost_gives_the_rank_and_ranks_share_devices_in_turn) {
  variables.set("SLUICE_HOST_DEVICES", "4");
  EXPECT_EQ(local_rank(), std::nullopt);
  EXPECT_EQ(device_for_local_rank(back_end::host), 0);
  int rank = 1;
  for (const char* name : outermost_first) {
    variables.set(name, std::to_string(++rank).c_str());
    EXPECT_EQ(local_rank(), rank) << name;
    EXPECT_EQ(device_for_local_rank(back_end::host), rank % 4) << name;
  }
}

TEST_F(launcher, may_pad_its_number_or_leave_it_unset_in_its_own_way) {
  variables.set("SLURM_LOCALID", "1");
  for (const auto& [text, rank] : {std::pair{" 3\r\n", 3}, {"010", 10}, {"", 1}, {"-1", 1}}) {
    variables.set("LOCAL_RANK", text);
    EXPECT_EQ(local_rank(), rank) << text;
  }
}

TEST_F(launcher, that_gives_no_number_is_named_in_the_error) {
  for (const char* text : {"two", "-1", "1.5", "1,2", "0x1", "99999999999"}) {
    variables.set("SLURM_LOCALID", text);
    EXPECT_TRUE(is_error(error_from([] { local_rank(); }), errc::invalid_argument,
                         std::string("SLURM_LOCALID is \"") + text));
  }
}

}  // namespace
}  // namespace sluice::testing
