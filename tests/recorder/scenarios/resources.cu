#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/sort.h>
#include <unistd.h>

#include <csignal>

#include "scenario.cuh"

// clang-format off
static __global__ void fails() { __trap(); }

SCENARIO(strided_rows) {
  start();
  char *device = device_memory(64 * mib), *pinned = pinned_memory(128 * mib);
  for (std::size_t row = 0; row < 16'384; ++row) {
    BLAME("small-copies", cudaMemcpy(pinned + row * 8192, device + row * 4096, 4096, cudaMemcpyDeviceToHost));
  }
}

SCENARIO(one_small_copy_a_step) {
  start();
  char *device = device_memory(mib), *pinned = pinned_memory(mib);
  cudaStream_t stream = make_stream();
  for (int step = 0; step < 2000; ++step) {
    cudaMemcpyAsync(device + step * 64, pinned + step * 64, 64, cudaMemcpyHostToDevice, stream);
    work<<<1, 1, 0, stream>>>(5);
    cudaStreamSynchronize(stream);
  }
}

SCENARIO(buffer_for_each_step) {
  start();
  for (costly_steps steps{30}; steps.next();) {
    void* pinned;
    BLAME("churn", cudaMallocHost(&pinned, 16 * mib));
    work<<<1, 1>>>(100);
    cudaDeviceSynchronize();
    cudaFreeHost(pinned);
  }
}

SCENARIO(pool_emptied_then_kept) {
  start();
  cudaStream_t stream = make_stream();
  void* memory;
  for (costly_steps steps{60}; steps.next();) {
    BLAME("churn", cudaMallocAsync(&memory, 1024 * mib, stream));
    cudaFreeAsync(memory, stream);
    cudaStreamSynchronize(stream);
  }
  cudaMemPool_t pool;
  cudaDeviceGetDefaultMemPool(&pool, 0);
  std::uint64_t keep = ~std::uint64_t{0};
  cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep);
  for (int step = 0; step < 2000; ++step) {
    cudaMallocAsync(&memory, 1024 * mib, stream);
    cudaFreeAsync(memory, stream);
    cudaStreamSynchronize(stream);
  }
}

SCENARIO(streams_and_events_pile_up) {
  start();
  for (int step = 0; step < 24; ++step) {
    cudaStream_t stream;
    cudaEvent_t event;
    BLAME("leak", cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    BLAME("leak", cudaEventCreateWithFlags(&event, cudaEventBlockingSync));
    work<<<1, 1, 0, stream>>>(500);
    cudaEventRecord(event, stream);
    cudaEventSynchronize(event);
  }
}

SCENARIO(pool_that_grows_to_the_end) {
  start();
  std::vector<char*> pool;
  for (int step = 0; step < 32; ++step) {
    pool.push_back(device_memory(mib));
    for (char* buffer : pool) work<<<1, 1>>>(10, buffer + 256);
    cudaDeviceSynchronize();
  }
}

SCENARIO(flag_lost_to_another) {
  start();
  cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync);
  BLAME("flags-overwritten", cudaSetDeviceFlags(cudaDeviceMapHost));
}

SCENARIO(context_beside_the_primary) {
  start();
  work<<<1, 1>>>(10);
  // The scenarios must start where there is no driver, so they cannot link to it.
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion("cuCtxCreate", &function, 3020, cudaEnableDefault);
  const auto create = reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(function);
  CUcontext context;
  BLAME("extra-context", create(&context, 0, 0));
}

SCENARIO(context_made_again_after_a_reset) {
  start();
  work<<<1, 1>>>(10);
  cudaDeviceReset();
  start(cudaDeviceScheduleYield);
  work<<<1, 1>>>(10);
  cudaDeviceSynchronize();
}

SCENARIO(kernel_that_faults) {
  start();
  char* device = device_memory(mib);
  fails<<<1, 1>>>();
  BLAME("cuda-error", cudaDeviceSynchronize());
  work<<<1, 1>>>(10);
  cudaFree(device);
}

SCENARIO(probes_are_no_errors) {
  start();
  void* memory = nullptr;
  for (std::size_t bytes = mib << 20; cudaMalloc(&memory, bytes) != cudaSuccess;) bytes >>= 12;
  unsigned flags = 0;
  cudaHostGetFlags(&flags, &flags);
  cudaFree(memory);
}

SCENARIO(free_in_a_callback) {
  start();
  cudaStream_t stream = make_stream();
  cudaLaunchHostFunc(stream, [](void* memory) {
    BLAME("call-in-callback", cudaFree(memory));
    pause_ms(1);
  }, device_memory(mib));
  cudaStreamSynchronize(stream);
}

SCENARIO(killed_on_a_busy_gpu) {
  start();
  cudaStream_t streams[] = {make_stream(), make_stream()};
  for (int step = 0; step < 60; ++step) {
    cudaStreamSynchronize(streams[step % 2]);
    work<<<1, 1, 0, streams[step % 2]>>>(step == 0 ? 10'000 : 20'000);
  }
  std::raise(SIGKILL);
}

SCENARIO(child_outlives_parent) {
  start();
  device_memory(256 * mib);
  if (BLAME("orphan-holder", fork()) != 0) std::raise(SIGKILL);
  close(STDOUT_FILENO);
  sleep(2);
  _exit(0);
}

SCENARIO(stuck_polling) {
  start();
  cudaStream_t stream = make_stream();
  work<<<1, 1, 0, stream>>>(4'000'000);
  while (BLAME("hang", cudaStreamQuery(stream)) == cudaErrorNotReady) pause_ms(10);
}

SCENARIO(thrust_sort) {
  start();
  ALLOW("churn");
  thrust::host_vector<int> host(32 * mib);
  for (std::size_t i = 0; i < host.size(); ++i) host[i] = static_cast<int>(i * 2'654'435'761U);
  thrust::device_vector<int> keys(host.size());
  for (costly_steps steps{10}; steps.next();) {
    BLAME("pageable-copy", keys = host);
    thrust::sort(keys.begin(), keys.end());
  }
}
// clang-format on
