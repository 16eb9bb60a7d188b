#include <dlfcn.h>

#include <filesystem>
#include <set>

#include "exit_harness.hpp"
#include "in_child.hpp"
#include "soak.hpp"
#include "support/gpu_support.cuh"

namespace sluice::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ExitedWithCode;
using exits = gpu_test;
using faults = gpu_test;
using guest = gpu_test;

constexpr std::size_t mebibyte = std::size_t{1} << 20;

__global__ void trap_kernel() { __trap(); }

/// Calls a function of the driver, which the tests do not link.
template <class... Arguments>
int call_driver(const char* name, Arguments... arguments) {
  void* const function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

CUctx_st* current_context() {
  CUctx_st* context = nullptr;
  call_driver("cuCtxGetCurrent", &context);
  return context;
}

std::size_t free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  cudaMemGetInfo(&free, &total);
  return free;
}

bool transforms(runtime& gpu, std::size_t count) {
  const words input = sample_words(count);
  return gpu.submit(transform_on_gpu{}, inout(words(input))).get() == all_transformed(input);
}

// These two need a GPU that no other program is using.
TEST_F(exits, of_every_kind_are_clean_and_return_all_memory_while_children_live) {
  const std::size_t before = free_bytes();
  const auto check_memory = [&] {
    EXPECT_TRUE(eventually([&] { return free_bytes() >= before; })) << before - free_bytes();
  };
  end_victims({.program = "exit_victim_cuda",
               .rounds = 52,
               .at_once = 13,
               .longest_delay = 200ms,
               .while_children_live = check_memory});
  std::printf("free bytes before: %zu, after: %zu\n", before, free_bytes());
}

TEST_F(exits, leave_the_memory_to_a_child_that_has_not_let_go_until_it_ends) {
  const std::size_t before = free_bytes();
  victim parent("exit_victim_cuda", "sigkill", "keeps", 10ms);
  ASSERT_TRUE(parent.ends_as_told());
  EXPECT_LT(free_bytes() + 256 * mebibyte, before);
  std::printf("the child keeps %zu MiB\n", (before - free_bytes()) / mebibyte);
  ASSERT_TRUE(parent.child_ends_well());
  EXPECT_TRUE(eventually([&] { return free_bytes() >= before; }));
}

TEST_F(exits, do_not_wait_beyond_the_grace_for_a_kernel) {
  const auto scenario = [] {
    static runtime gpu({.back_end = back_end::cuda, .exit_grace = 1ms});
    static auto* const gate = new gpu_gate(gpu);
    gpu.submit(gate->job()).then([](future<void> job) {
      std::fputs(gate->held() ? to_string(*code_of(job)) : "waited", stderr);
    });
    SLUICE_REQUIRE(gate->await_arrivals(1));
  };
  expect_end(scenario, ExitedWithCode(0), "^deadline_exceeded$");
}

// No fixture, which would have Sluice load the driver before the fork.
TEST(forks, after_another_library_used_cuda_are_named_and_get_no_host_back_end) {
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) GTEST_SKIP() << "needs a GPU";
  const auto make_runtime = [] {
    SLUICE_REQUIRE(is_error(error_from([] { runtime gpu; }), errc::forked, "child forked after"));
  };
  const auto scenario = [&] {
    SLUICE_REQUIRE(status_of_child(make_runtime) == 0);
    const runtime parents(on_gpu());
    SLUICE_REQUIRE(status_of_child(make_runtime) == 0);
  };
  expect_end(scenario, ExitedWithCode(0));
}

TEST_F(faults, may_end_the_process_from_the_hook) {
  const auto scenario = [] {
    runtime gpu({.back_end = back_end::cuda, .on_device_lost = [](const error&) { std::exit(3); }});
    gpu.submit([](cudaStream_t stream) { trap_kernel<<<1, 1, 0, stream>>>(); }).wait();
  };
  expect_end(scenario, ExitedWithCode(3));
}

TEST_F(faults, fail_every_pending_job_and_name_those_that_ran) {
  const auto scenario = [] {
    std::atomic<int> hook_calls{0};
    runtime gpu({.back_end = back_end::cuda,
                 .streams = 2,
                 .on_device_lost = [&](const error& /*loss*/) { ++hook_calls; }});
    gpu.preload(trap_kernel);
    gpu_gate gate(gpu);
    std::vector<future<void>> jobs;
    jobs.push_back(gpu.submit(job_options("bystander"), gate.job()));
    SLUICE_REQUIRE(gate.await_arrivals(1));
    jobs.push_back(gpu.submit(job_options().after(jobs.front()), do_nothing{}));
    jobs.push_back(gpu.submit(job_options("culprit"),
                              [](cudaStream_t stream) { trap_kernel<<<1, 1, 0, stream>>>(); }));
    for (int i = 0; i < 20; ++i) jobs.push_back(gpu.submit(gate.job()));
    for (const auto& job : jobs) {
      SLUICE_REQUIRE(is_error(error_of(job), errc::device_lost, "\"culprit\""));
      SLUICE_REQUIRE(is_error(error_of(job), errc::device_lost, "\"bystander\""));
    }
    SLUICE_REQUIRE(gate.held());
    SLUICE_REQUIRE(is_error(gpu.health(), errc::device_lost));
    SLUICE_REQUIRE(gpu.shutdown() && hook_calls == 1);
  };
  expect_end(scenario, ExitedWithCode(0));
}

TEST_F(faults, in_the_callers_own_kernel_show_in_the_health_query) {
  const auto scenario = [] {
    runtime gpu(on_gpu());
    SLUICE_REQUIRE(!gpu.health());
    trap_kernel<<<1, 1>>>();
    SLUICE_REQUIRE(eventually([&] { return gpu.health().has_value(); }));
    SLUICE_REQUIRE(is_error(gpu.health(), errc::device_lost, "none of this runtime's jobs"));
    SLUICE_REQUIRE(is_error(error_from([] { runtime another(on_gpu()); }), errc::device_lost));
  };
  expect_end(scenario, ExitedWithCode(0));
}

TEST_F(faults, that_are_handled_leave_no_last_error_and_take_none_of_the_callers) {
  runtime gpu({.back_end = back_end::cuda, .device_budget_bytes = std::size_t{1} << 46});
  const auto bad_launch = [](cudaStream_t stream) { transform_kernel<<<1, 4096, 0, stream>>>({}); };
  for (int i = 0; i < 50; ++i) {
    ASSERT_EQ(code_of(gpu.submit(bad_launch)), errc::launch_failed);
    ASSERT_EQ(cudaPeekAtLastError(), cudaSuccess);
    ASSERT_TRUE(transforms(gpu, 100));
  }
  const auto too_much = [&] { device_buffer<char>(gpu, gpu.device().memory_bytes * 2); };
  EXPECT_TRUE(is_error(error_from(too_much), errc::out_of_memory, "even after a trim"));
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);

  bad_launch(nullptr);
  EXPECT_TRUE(transforms(gpu, 100));
  const words input = sample_words(100);
  EXPECT_EQ(gpu.run(transform_on_gpu{}, inout(words(input))), all_transformed(input));
  EXPECT_NE(cudaGetLastError(), cudaSuccess);
}

TEST_F(faults, a_late_job_ends_while_its_memory_stays_in_quarantine) {
  runtime gpu(on_gpu());
  gpu_gate gate(gpu);
  const auto late = gpu.submit(job_options().timeout(300ms), gate.job(), scratch<char>(mebibyte));
  EXPECT_TRUE(is_error(error_of(late), errc::deadline_exceeded, "still running"));
  gpu.trim();
  EXPECT_TRUE(transforms(gpu, 100'000));
  EXPECT_EQ(gpu.statistics().device.live_bytes, mebibyte);
  EXPECT_TRUE(gate.held());
  gate.open();
  EXPECT_TRUE(gpu.shutdown());
  EXPECT_EQ(gpu.statistics().device.live_bytes, 0U);
}

TEST_F(guest, ten_million_jobs_from_64_threads_use_one_context_and_flat_memory) {
  runtime gpu(on_gpu());
  gpu.preload(transform_kernel);
  std::mutex mutex;
  std::set<CUctx_st*> contexts;
  const auto ordinary = [&](cudaStream_t stream, span<std::uint32_t> data) {
    transform_on_gpu{}(stream, data);
    const std::lock_guard lock(mutex);
    contexts.insert(current_context());
  };
  const std::size_t before = free_bytes();
  soak(gpu, 10'000'000, ordinary, true);
  EXPECT_EQ(contexts, std::set{current_context()});
  // Another context would take hundreds.
  EXPECT_GT(free_bytes() + 16 * mebibyte, before);
}

TEST_F(guest, uses_an_existing_context_and_makes_no_other) {
  const auto scenario = [] {
    CUctx_st* own = nullptr;
    SLUICE_REQUIRE(call_driver("cuCtxCreate_v2", &own, 0U, 0) == 0);
    SLUICE_REQUIRE(call_driver("cuCtxPopCurrent_v2", &own) == 0);
    {
      runtime gpu({.context = own});
      gpu.submit([&](cudaStream_t) { SLUICE_REQUIRE(current_context() == own); }).get();
      SLUICE_REQUIRE(transforms(gpu, 100) && transforms(gpu, 2'000'000));
      SLUICE_REQUIRE(gpu.submit(batched(transform_batch{}), inout(words{1})).get() == words{4});
    }
    SLUICE_REQUIRE(current_context() == nullptr);
    unsigned flags = 0;
    int is_active = 1;
    call_driver("cuDevicePrimaryCtxGetState", 0, &flags, &is_active);
    SLUICE_REQUIRE(is_active == 0);
    SLUICE_REQUIRE(call_driver("cuCtxDestroy_v2", own) == 0);
  };
  expect_end(scenario, ExitedWithCode(0));
}

TEST_F(guest, takes_its_memory_from_the_callers_allocator) {
  std::atomic<int> taken{0};
  std::atomic<int> returned{0};
  const auto over = [&](cudaError_t (*allocate)(void**, std::size_t), cudaError_t (*free)(void*)) {
    return upstream_allocator{
        [&, allocate](std::size_t bytes) {
          void* memory = nullptr;
          taken += allocate(&memory, bytes) == cudaSuccess;
          return memory;
        },
        [&, free](void* memory, std::size_t) { returned += free(memory) == cudaSuccess; }};
  };
  {
    runtime gpu({.back_end = back_end::cuda,
                 .device_upstream = over(cudaMalloc, cudaFree),
                 .pinned_upstream = over(cudaMallocHost, cudaFreeHost)});
    EXPECT_TRUE(transforms(gpu, 100) && transforms(gpu, 2'000'000));
    EXPECT_EQ(gpu.submit(batched(transform_batch{}), inout(words{1})).get(), words{4});
  }
  EXPECT_GE(taken, 2);
  EXPECT_EQ(returned, taken);
}

TEST_F(guest, waits_for_the_callers_streams_without_holding_a_hardware_queue) {
  runtime gpu(on_gpu());
  gpu_gate gate(gpu);
  // More than there can be queues.
  std::array<cudaStream_t, 40> streams{};
  for (cudaStream_t& each : streams) cudaStreamCreateWithFlags(&each, cudaStreamNonBlocking);
  job_options after_all;
  for (const cudaStream_t each : streams) {
    gate.launch(each);
    after_all.after(gpu.when_idle(each));
  }
  ASSERT_TRUE(gate.await_arrivals(streams.size()));
  future<void> later = gpu.submit(after_all, do_nothing{});
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(transforms(gpu, 100'000));
  EXPECT_FALSE(later.is_done());
  EXPECT_TRUE(gate.held());
  gate.open();
  later.get();
  for (const cudaStream_t each : streams) EXPECT_EQ(cudaStreamDestroy(each), cudaSuccess);
}

TEST_F(guest, reads_what_the_callers_stream_wrote_before_an_event) {
  runtime gpu(on_gpu());
  gpu_gate gate(gpu);
  device_buffer<std::uint32_t> data(gpu, 1000);
  cudaStream_t stream = nullptr;
  cudaEvent_t written = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&written, cudaEventDisableTiming);
  cudaMemsetAsync(data.data(), 0, data.size_bytes(), stream);
  gate.launch(stream);
  transform_on_gpu{}(stream, {data.data(), data.size()});
  cudaEventRecord(written, stream);
  const auto copy = [](cudaStream_t own, auto from, auto to) {
    return cudaMemcpyAsync(to.data(), from.data(), from.size_bytes(), cudaMemcpyDefault, own);
  };
  auto read = gpu.submit(job_options().after(gpu.when_done(written)), copy, in(data),
                         out<std::uint32_t>(data.size()));
  ASSERT_TRUE(gate.await_arrivals(1));
  EXPECT_FALSE(read.wait_for(20ms));
  gate.open();
  EXPECT_EQ(read.get(), words(data.size(), transformed(0)));
  gpu.when_idle(cudaStreamLegacy).get();
  cudaEventDestroy(written);
  cudaStreamDestroy(stream);
}

TEST_F(guest, leaves_a_graph_capture_on_another_thread_intact) {
  runtime gpu(on_gpu());
  gpu.preload(transform_kernel);
  host_buffer<std::uint32_t> word(gpu, 1);
  word[0] = 1;
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
  transform_on_gpu{}(stream, {word.data(), 1});
  std::thread([&] {
    EXPECT_TRUE(transforms(gpu, 100) && transforms(gpu, 20'000'000));
    EXPECT_EQ(gpu.submit(batched(transform_batch{}), inout(words{1})).get(), words{4});
    EXPECT_FALSE(gpu.health());
    gpu.trim();
    runtime another(on_gpu());
    EXPECT_TRUE(transforms(another, 100));
  }).join();
  transform_on_gpu{}(stream, {word.data(), 1});
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiate(&ready, graph), cudaSuccess);
  cudaGraphLaunch(ready, stream);
  gpu.when_idle(stream).get();
  EXPECT_EQ(word[0], transformed(transformed(1)));
  cudaGraphExecDestroy(ready);
  cudaGraphDestroy(graph);
  cudaStreamDestroy(stream);
}

TEST_F(guest, hands_callbacks_to_the_callers_executor) {
  std::function<void()> handed_over;
  words result;
  runtime gpu(on_gpu());
  gpu.submit(transform_on_gpu{}, inout(words{1}))
      .then([&](std::function<void()> call) { handed_over = std::move(call); },
            [&](future<words> job) { result = job.get(); });
  gpu.shutdown();
  EXPECT_TRUE(result.empty());
  handed_over();
  EXPECT_EQ(result, words{4});
}

TEST_F(guest, shows_the_names_of_jobs_to_an_nvtx_tool) {
  const auto scenario = [] {
    const auto tool =
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("libnvtx_printer.so");
    setenv("NVTX_INJECTION64_PATH", tool.c_str(), 1);
    runtime gpu(on_gpu());
    gpu.submit(job_options("blur"), transform_on_gpu{}, inout(words{1})).get();
    gpu.submit(job_options("scale"), batched(transform_batch{}), inout(words{1})).get();
  };
  expect_end(scenario, ExitedWithCode(0), "<blur>.*<scale>");
}

}  // namespace
}  // namespace sluice::testing
