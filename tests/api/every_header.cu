// Includes every public header and instantiates the adapters' templates. .ci/old-nvcc compiles it.

#include <thrust/scan.h>

#include <cub/device/device_reduce.cuh>
#include <sluice/adapters/cub.hpp>
#include <sluice/adapters/cublas.hpp>
#include <sluice/adapters/cufft.hpp>
#include <sluice/adapters/pmr.hpp>
#include <sluice/adapters/thrust.cuh>
#include <sluice/sluice.hpp>
#include <vector>

// CUDA 12.0 and 12.1 have no memory resources.
#if __has_include(<cuda/memory_resource>)
#include <sluice/adapters/cccl.hpp>
#endif

static_assert(std::ranges::borrowed_range<sluice::managed_span<int>>);

struct twice {
  SLUICE_KERNEL void operator()(sluice::lanes lanes, sluice::span<int> data) const {
    for (const auto i : lanes.over(data.size())) data[i] *= 2;
  }
};

void submit_each_kind(sluice::runtime& gpu, std::vector<int>& data) {
  using sluice::job_context;
  using sluice::span;
  const auto scan = [](job_context job, span<int> values) {
    thrust::inclusive_scan(sluice::thrust_policy(job), values.begin(), values.end(),
                           values.begin());
  };
  const auto sum = [](job_context job, span<const int> values, span<int> total) {
    sluice::call_cub(job, [&](void* storage, std::size_t& bytes) {
      return cub::DeviceReduce::Sum(storage, bytes, values.data(), total.data(),
                                    static_cast<int>(values.size()), job);
    });
  };
  gpu.submit(sluice::batched(twice{}), sluice::inout(data)).get();
  gpu.submit(scan, sluice::inout(data)).get();
  const auto plans = [count = data.size(), kind = CUFFT_C2C](job_context job,
                                                             auto... /*arguments*/) {
    sluice::cublas_handle(job);
    sluice::cufft_plan(job, kind, {count});
  };
  gpu.run(sluice::dynamic_batch(sluice::replayed(plans)), sluice::in(data.data(), data.size()),
          sluice::in(sluice::host_view<int>(data, {1})), sluice::out_up_to<int>(1), 1.0);
  data = gpu.submit(sum, sluice::in(data), sluice::out<int>(1)).get();
}
