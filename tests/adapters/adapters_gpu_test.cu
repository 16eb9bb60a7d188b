#include <thrust/scan.h>

#include <cub/device/device_reduce.cuh>
#include <numeric>
#include <thread>

#include "sluice/adapters/cccl.hpp"
#include "sluice/adapters/cub.hpp"
#include "sluice/adapters/cublas.hpp"
#include "sluice/adapters/cufft.hpp"
#include "sluice/adapters/pmr.hpp"
#include "sluice/adapters/thrust.cuh"
#include "sluice/sluice.h"
#include "support/gpu_support.cuh"

namespace sluice::testing {
namespace {

using adapters = gpu_test;
using c_api = gpu_test;

/// Runs `check` once to load its kernels, and again while another job's kernel runs.
void check_beside_a_long_kernel(const std::function<void(runtime&)>& check) {
  runtime gpu(on_gpu());
  check(gpu);
  gpu.trim();
  gpu_gate gate(gpu);
  future<void> long_job = gpu.submit(gate.job());
  ASSERT_TRUE(gate.await_arrivals(1));
  check(gpu);
  EXPECT_TRUE(gate.held());
  gate.open();
  long_job.get();
  EXPECT_EQ(gpu.statistics().device.live_bytes, 0U);
}

cudaMemoryType type_of(const void* memory) {
  cudaPointerAttributes attributes{};
  cudaPointerGetAttributes(&attributes, memory);
  return attributes.type;
}

TEST_F(adapters, a_thrust_scan_does_not_wait_for_another_jobs_kernel) {
  const words input = sample_words(1'000'000);
  words expected(input.size());
  std::inclusive_scan(input.begin(), input.end(), expected.begin());
  const auto scan = [](job_context job, span<std::uint32_t> data) {
    thrust::inclusive_scan(thrust_policy(job), data.begin(), data.end(), data.begin());
  };
  check_beside_a_long_kernel(
      [&](runtime& gpu) { EXPECT_TRUE(gpu.submit(scan, inout(words(input))).get() == expected); });
}

TEST_F(adapters, a_cub_sum_does_not_wait_for_another_jobs_kernel) {
  const words input = sample_words(1'000'000);
  const auto sum = [](job_context job, span<const std::uint32_t> data, span<std::uint32_t> total) {
    call_cub(job, [&](void* storage, std::size_t& bytes) {
      return cub::DeviceReduce::Sum(storage, bytes, data.data(), total.data(),
                                    static_cast<int>(data.size()), job);
    });
  };
  check_beside_a_long_kernel([&](runtime& gpu) {
    EXPECT_EQ(gpu.submit(sum, in(input), out<std::uint32_t>(1)).get(),
              words{std::reduce(input.begin(), input.end())});
  });
}

TEST_F(adapters, a_failed_cub_call_fails_its_job) {
  runtime gpu(on_gpu());
  const auto refused = [](job_context job) {
    call_cub(job, [](void*, std::size_t&) { return cudaErrorInvalidValue; });
  };
  EXPECT_TRUE(is_error(error_of(gpu.submit(refused)), errc::launch_failed, "CUB"));
}

TEST_F(adapters, cublas_has_a_clean_handle_on_the_jobs_stream) {
  using floats = std::vector<float>;
  const auto square = [](job_context job, span<const float> matrix, span<float> product) {
    const cublasHandle_t handle = cublas_handle(job);
    cudaStream_t stream = nullptr;
    check_cublas(cublasGetStream(handle, &stream));
    EXPECT_EQ(stream, job.stream());
    EXPECT_EQ(cublas_handle(job), handle);
    const float one = 1;
    const float zero = 0;
    check_cublas(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, matrix.data(), 2,
                             matrix.data(), 2, &zero, product.data(), 2));
    check_cublas(cublasSetMathMode(handle, CUBLAS_PEDANTIC_MATH));
  };
  const auto finds_defaults = [](job_context job) {
    cublasMath_t mode = CUBLAS_PEDANTIC_MATH;
    check_cublas(cublasGetMathMode(cublas_handle(job), &mode));
    EXPECT_EQ(mode, CUBLAS_DEFAULT_MATH);
  };
  check_beside_a_long_kernel([&](runtime& gpu) {
    EXPECT_EQ(gpu.submit(square, in(floats{1, 2, 3, 4}), out<float>(4)).get(),
              (floats{7, 10, 15, 22}));
    gpu.submit(finds_defaults).get();
  });
}

TEST_F(adapters, cublas_is_replayed_for_each_scale_and_size_alone_and_in_dynamic_batches) {
  using floats = std::vector<float>;
  runtime gpu(on_gpu());
  std::atomic<int> calls{0};
  const auto scale = [calls = &calls](job_context job, span<float> values, float by) {
    ++*calls;
    check_cublas(
        cublasSscal(cublas_handle(job), static_cast<int>(values.size()), &by, values.data(), 1));
  };
  for (const float value : {1.0F, 2.0F, 3.0F}) {
    for (const std::size_t count : {4, 100'000, 1'000'000}) {
      for (const float by : {2.0F, 5.0F}) {
        EXPECT_TRUE(gpu.run(replayed(scale), inout(floats(count, value)), by) ==
                    floats(count, value * by));
      }
    }
  }
  EXPECT_EQ(calls, 7) << "one for each graph, and one that made the handle";

  job_set<floats> rows;
  for (int i = 0; i < 1000; ++i) {
    rows.add(
        gpu.submit(dynamic_batch(replayed(scale), {.pad_to = 8}), inout(floats(100, i)), 2.0F));
    rows.add(gpu.submit(dynamic_batch(scale), inout(floats(100, i)), 2.0F));
  }
  while (auto row = rows.next()) EXPECT_EQ(row->job.get(), floats(100, row->index / 2 * 2));
  gpu.trim();
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST_F(adapters, a_function_that_cannot_be_captured_gets_an_error_and_harms_no_other) {
  runtime gpu(on_gpu());
  const auto waits = [](cudaStream_t stream, span<std::uint32_t> data) {
    transform_on_gpu()(stream, data);
    return cudaStreamSynchronize(stream);
  };
  const auto reads_a_local = [](cudaStream_t stream, span<std::uint32_t> data) {
    const std::uint32_t word = 1;
    return cudaMemcpyAsync(data.data(), &word, sizeof(word), cudaMemcpyDefault, stream);
  };
  EXPECT_TRUE(is_error(error_of(gpu.submit(replayed(waits), inout(words(1)))), errc::unsupported,
                       "must not wait for the GPU"));
  EXPECT_TRUE(is_error(error_of(gpu.submit(replayed(reads_a_local), inout(words(1)))),
                       errc::unsupported, "pageable host memory"));
  EXPECT_EQ(gpu.run(replayed(transform_on_gpu()), inout(words{1})), words{4});
  EXPECT_EQ(gpu.run(waits, inout(words{1})), words{4});
}

TEST_F(adapters, cufft_plans_are_shared_by_jobs_that_run_at_once_replayed_or_not) {
  using signal = std::vector<cufftComplex>;
  const auto transform = [](job_context job, span<cufftComplex> x) {
    return cufftExecC2C(cufft_plan(job, CUFFT_C2C, {x.size()}), x.data(), x.data(), CUFFT_FORWARD);
  };
  runtime gpu(on_gpu());
  job_set<signal> jobs;
  for (std::size_t i = 0; i < 96; ++i) {
    // An impulse, whose spectrum is flat. The prime size and the large one need a work area.
    signal impulse(std::array{64, 10'007, 1 << 17}[i % 3]);
    impulse[0].x = static_cast<float>(i);
    jobs.add(i % 2 == 0 ? gpu.submit(transform, inout(std::move(impulse)))
                        : gpu.submit(replayed(transform), inout(std::move(impulse))));
  }
  while (auto ended = jobs.next()) {
    const auto is_flat = [height = static_cast<float>(ended->index)](cufftComplex each) {
      return std::abs(each.x - height) + std::abs(each.y) < 0.01F;
    };
    EXPECT_TRUE(std::ranges::all_of(ended->job.get(), is_flat)) << ended->index;
  }
  const auto no_size = [](job_context job) { cufft_plan(job, CUFFT_C2C, {0}); };
  EXPECT_TRUE(is_error(error_of(gpu.submit(no_size)), errc::invalid_argument, "cuFFT"));
}

// To plan a large prime size, cuFFT waits for the whole device.
TEST_F(adapters, cufft_plans_prime_sizes_while_other_jobs_are_captured) {
  runtime gpu(on_gpu());
  const auto clear = [](cudaStream_t stream, span<int> x, int /*shape*/) {
    for (int i = 0; i < 200; ++i) cudaMemsetAsync(x.data(), 0, sizeof(int), stream);
  };
  const std::jthread capturing([&](const std::stop_token& stop) {
    for (int shape = 0; !stop.stop_requested(); ++shape) {
      future<std::vector<int>> cleared = gpu.submit(replayed(clear), out<int>(1), shape);
      cleared.wait();
      EXPECT_EQ(cleared.failure(), nullptr);
    }
  });
  for (const std::size_t size : {10'007, 10'009, 10'037, 10'039, 10'061, 10'067, 10'069, 10'079}) {
    EXPECT_NO_THROW(gpu.run([size](job_context job) { cufft_plan(job, CUFFT_C2C, {size}); }));
  }
}

TEST_F(adapters, a_pmr_vector_is_pinned_and_freeing_it_waits_for_nothing) {
  check_beside_a_long_kernel([](runtime& gpu) {
    pmr::pinned_resource pinned(gpu);
    const words input = sample_words(1'000'000);
    std::pmr::vector<std::uint32_t> data(input.begin(), input.end(), &pinned);
    EXPECT_EQ(type_of(data.data()), cudaMemoryTypeHost);
    gpu.submit(transform_on_gpu{}, inout(data)).get();
    EXPECT_TRUE(words(data.begin(), data.end()) == all_transformed(input));
  });
}

TEST_F(adapters, cccl_resources_give_memory_of_their_kind_through_its_references) {
  static_assert(!cuda::has_property<cccl::device_resource, cuda::mr::host_accessible>);
  static_assert(cuda::has_property<cccl::pinned_resource, cuda::mr::host_accessible>);
  const auto use = [](job_context job, span<std::uint32_t> result) {
    cccl::job_resource resource(job);
    const cuda::stream_ref stream(job.stream());
#if CCCL_VERSION < 3001000
    cuda::mr::async_resource_ref<cuda::mr::device_accessible> erased(resource);
    void* const memory = erased.allocate_async(4, 1024, stream);
#else
    static_assert(cuda::mr::resource_with<cccl::job_resource, cuda::mr::device_accessible>);
    void* const memory = resource.allocate(stream, 4, 1024);
#endif
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory) % 1024, 0U);
    cudaMemsetAsync(memory, 1, 4, job);
    cudaMemcpyAsync(result.data(), memory, 4, cudaMemcpyDefault, job);
    resource.deallocate(stream, memory, 4, 1024);
    EXPECT_EQ(resource.allocate(stream, 4, 1024), memory);
    EXPECT_TRUE(
        is_error(error_from([&] { resource.allocate(cuda::stream_ref(cudaStreamLegacy), 4); }),
                 errc::invalid_argument));
  };
  check_beside_a_long_kernel([&](runtime& gpu) {
    EXPECT_EQ(gpu.submit(use, out<std::uint32_t>(1)).get(), words{0x01010101});
    cccl::device_resource device(gpu);
    cccl::pinned_resource pinned(gpu);
#if CCCL_VERSION < 3001000
    void* const memory = cuda::mr::resource_ref<cuda::mr::device_accessible>(device).allocate(64);
#else
    void* const memory = device.allocate_sync(64);
#endif
    EXPECT_EQ(type_of(memory), cudaMemoryTypeDevice);
    EXPECT_EQ(type_of(pinned.allocate_sync(64)), cudaMemoryTypeHost);
    cccl::device_resource(device).deallocate_sync(memory, 64);
    EXPECT_EQ(gpu.statistics().device.live_bytes, 0U);
  });
}

TEST_F(c_api, launches_a_kernel_on_the_stream_that_it_is_given) {
  sluice_runtime* gpu = nullptr;
  const sluice_runtime_options options{.size = sizeof(options), .back_end = SLUICE_BACK_END_CUDA};
  ASSERT_EQ(sluice_runtime_create(&options, &gpu), SLUICE_OK);
  const auto launch = [](void* stream, void* const* arguments, void* threads) -> int32_t {
    transform_kernel<<<8, *static_cast<int*>(threads), 0, static_cast<cudaStream_t>(stream)>>>(
        {static_cast<std::uint32_t*>(arguments[0]), 1000});
    return cudaGetLastError();
  };
  words data = sample_words(1000);
  const sluice_argument argument{{.pointer = data.data()}, 4000, SLUICE_INOUT};
  for (auto [threads, status] : {std::pair{128, SLUICE_OK}, {4096, SLUICE_LAUNCH_FAILED}}) {
    sluice_job* job = nullptr;
    ASSERT_EQ(sluice_submit(gpu, nullptr, launch, &threads, &argument, 1, &job), SLUICE_OK);
    EXPECT_EQ(sluice_job_wait(job, SLUICE_FOREVER), status);
    EXPECT_EQ(data, all_transformed(sample_words(1000)));
    sluice_job_release(job);
  }
  sluice_job* idle = nullptr;
  ASSERT_EQ(sluice_when_idle(gpu, nullptr, cudaStreamLegacy, &idle), SLUICE_OK);
  EXPECT_EQ(sluice_job_wait(idle, SLUICE_FOREVER), SLUICE_OK);
  sluice_job_release(idle);
  sluice_runtime_destroy(gpu);
}

}  // namespace
}  // namespace sluice::testing
