#include "scenario.cuh"

// clang-format off
static __global__ void late_kernel() {}
static __global__ void deep_kernel(int at, int* out) {
  volatile int table[8192];
  for (int i = 0; i < 8192; i += 512) table[i] = i;
  if (out != nullptr) *out = table[at];
}

SCENARIO(unpin_holds_up_a_thread) {
  start();
  std::vector<char> host(8 * mib, 1);
  cudaHostRegister(host.data(), host.size(), 0);
  cudaStream_t slow = make_stream(), quick = make_stream();
  work<<<1, 1, 0, slow>>>(150'000);
  std::thread other{[&] { pause_ms(20); work<<<1, 1, 0, quick>>>(10); cudaStreamSynchronize(quick); }};
  BLAME("hidden-sync", cudaHostUnregister(host.data()));
  other.join();
}

SCENARIO(making_streams_waits) {
  start();
  work<<<1, 1, 0, make_stream()>>>(150'000);
  cudaStream_t streams[200];
  for (auto& s : streams) BLAME("hidden-sync", cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking));
  cudaDeviceSynchronize();
}

SCENARIO(slow_calls_that_wait_for_nothing) {
  start();
  cudaStream_t stream = make_stream();
  work<<<1, 1, 0, stream>>>(40'000);
  char* pinned = pinned_memory(512 * mib);
  cudaStreamSynchronize(stream);
  cudaFreeHost(pinned);
}

SCENARIO(device_wait_for_another_thread) {
  start();
  cudaStream_t theirs = make_stream(), mine = make_stream();
  std::thread other{[&] { work<<<1, 1, 0, theirs>>>(200'000); cudaStreamSynchronize(theirs); }};
  pause_ms(20);
  work<<<1, 1, 0, mine>>>(10'000);
  BLAME("wide-sync", cudaDeviceSynchronize());
  other.join();
}

SCENARIO(device_wait_after_joining) {
  start();
  std::thread{[] { work<<<1, 1, 0, make_stream()>>>(100'000); }}.join();
  cudaDeviceSynchronize();
}

SCENARIO(blocking_copy_between_streams) {
  start();
  char *device = device_memory(mib), *pinned = pinned_memory(mib);
  cudaStream_t streams[] = {make_stream(0), make_stream(0), make_stream(0)};
  for (cudaStream_t stream : streams) {
    work<<<1, 1, 0, stream>>>(50'000);
    BLAME("default-stream", cudaMemcpy(pinned, device, 4096, cudaMemcpyDeviceToHost));
  }
}

SCENARIO(memset_between_streams) {
  start();
  char* device = device_memory(mib);
  cudaMemset(device, 0, mib);
  cudaStream_t streams[] = {make_stream(0), make_stream(0), make_stream(0)};
  for (cudaStream_t stream : streams) {
    BLAME("default-stream", cudaMemset(device, 0, mib));
    work<<<1, 1, 0, stream>>>(50'000);
  }
  cudaDeviceSynchronize();
}

SCENARIO(default_stream_as_a_join) {
  start();
  char *device = device_memory(mib), *pinned = pinned_memory(mib);
  cudaStream_t streams[] = {make_stream(0), make_stream(0)};
  for (int round = 0; round < 3; ++round) {
    for (cudaStream_t stream : streams) work<<<1, 1, 0, stream>>>(40'000);
    cudaMemcpy(pinned, device, 4096, cudaMemcpyDeviceToHost);
  }
}

SCENARIO(first_launches) {
  start();
  cudaStream_t other = make_stream(), mine = make_stream();
  work<<<1, 1, 0, other>>>(100'000);
  BLAME("lazy-load", late_kernel<<<1, 1, 0, mine>>>());
  cudaDeviceSynchronize();
  work<<<1, 1, 0, other>>>(100'000);
  late_kernel<<<1, 1, 0, mine>>>();
  ALLOW("stack-reserve");
  BLAME("lazy-load", deep_kernel<<<1, 1, 0, mine>>>(0, nullptr));
  cudaDeviceSynchronize();
}

SCENARIO(preload_on_a_busy_gpu) {
  start();
  cudaStream_t other = make_stream(), mine = make_stream();
  cudaFuncAttributes attributes;
  work<<<1, 1, 0, other>>>(100'000);
  BLAME("lazy-load", cudaFuncGetAttributes(&attributes, late_kernel));
  late_kernel<<<1, 1, 0, mine>>>();
  cudaDeviceSynchronize();
}

SCENARIO(waits_that_the_program_asked_for) {
  start();
  cudaStream_t first = make_stream(), second = make_stream(), third = make_stream();
  cudaEvent_t done;
  cudaEventCreateWithFlags(&done, cudaEventDisableTiming);
  work<<<1, 1, 0, first>>>(60'000);
  cudaEventRecord(done, first);
  cudaStreamWaitEvent(second, done);
  late_kernel<<<1, 1, 0, second>>>();
  cudaDeviceSynchronize();
  cudaLaunchHostFunc(third, [](void*) { pause_ms(60); }, nullptr);
  work<<<1, 1, 0, third>>>(10);
  cudaDeviceSynchronize();
}

SCENARIO(kernels_that_fill_the_gpu) {
  start();
  cudaStream_t streams[] = {make_stream(), make_stream(), make_stream()};
  for (int i = 0; i < 6; ++i) work<<<2048, 1024, 0, streams[i % 3]>>>(4000);
  cudaDeviceSynchronize();
}

SCENARIO(events_take_every_queue) {
  start();
  cudaStream_t streams[33];
  cudaEvent_t events[32];
  for (auto& stream : streams) stream = make_stream();
  for (auto& event : events) cudaEventCreateWithFlags(&event, cudaEventBlockingSync);
  for (int i = 0; i < 32; ++i) {
    work<<<1, 1, 0, streams[i]>>>(i < 8 ? 100'000 : 10);
    if (i < 8) BLAME("blocked-queue", cudaEventRecord(events[i], streams[i]));
  }
  cudaDeviceSynchronize();
}

SCENARIO(small_copy_behind_a_bulk_upload) {
  start();
  char *device = device_memory(257 * mib), *pinned = pinned_memory(257 * mib);
  cudaStream_t bulk = make_stream(), quick = make_stream();
  for (int i = 0; i < 16; ++i) {
    BLAME("blocked-queue", cudaMemcpyAsync(device, pinned, 256 * mib, cudaMemcpyHostToDevice, bulk));
  }
  pause_ms(2);
  cudaMemcpyAsync(device + 256 * mib, pinned, mib / 4, cudaMemcpyHostToDevice, quick);
  cudaDeviceSynchronize();
}

SCENARIO(pipeline_bound_by_the_link) {
  start();
  char *device = device_memory(128 * mib), *pinned = pinned_memory(128 * mib);
  cudaStream_t streams[] = {make_stream(), make_stream(), make_stream(), make_stream()};
  for (int i = 0; i < 160; ++i) {
    const std::size_t at = i % 4 * 32 * mib;
    cudaMemcpyAsync(device + at, pinned + at, 32 * mib, cudaMemcpyHostToDevice, streams[i % 4]);
    work<<<1, 1, 0, streams[i % 4]>>>(200);
    cudaMemcpyAsync(pinned + at, device + at, 32 * mib, cudaMemcpyDeviceToHost, streams[i % 4]);
  }
  cudaDeviceSynchronize();
}

SCENARIO(pageable_download_behind_a_kernel) {
  start();
  std::vector<char> host(mib, 1);
  char* device = device_memory(mib);
  cudaStream_t s = make_stream(), other = make_stream();
  work<<<1, 1, 0, s>>>(100'000);
  BLAME("pageable-copy", cudaMemcpyAsync(host.data(), device, mib, cudaMemcpyDeviceToHost, s));
  work<<<1, 1, 0, other>>>(100'000);  // It could have run beside the first.
  cudaDeviceSynchronize();
  // This one was meant to wait.
  work<<<1, 1>>>(100'000);
  cudaMemcpy(host.data(), device, 4, cudaMemcpyDeviceToHost);
}

SCENARIO(copies_within_the_host) {
  start();
  std::vector<char> host(256 * mib, 1);
  char *pinned = pinned_memory(256 * mib), *other = pinned_memory(256 * mib);
  for (costly_steps steps{3}; steps.next();) {
    BLAME("host-to-host-copy", cudaMemcpy(host.data(), pinned, 256 * mib, cudaMemcpyDeviceToHost));
    BLAME("host-to-host-copy", cudaMemcpy(other, pinned, 256 * mib, cudaMemcpyHostToDevice));
    BLAME("host-to-host-copy", cudaMemcpy(pinned, host.data(), 256 * mib, cudaMemcpyDefault));
    cudaMemcpy(pinned, host.data(), 256 * mib, cudaMemcpyHostToHost);
  }
}

SCENARIO(query_loops) {
  start();
  cudaStream_t stream = make_stream();
  work<<<1, 1, 0, stream>>>(100'000);
  while (BLAME("spin-wait", cudaStreamQuery(stream)) == cudaErrorNotReady) std::this_thread::yield();
  work<<<1, 1, 0, stream>>>(100'000);
  while (cudaStreamQuery(stream) == cudaErrorNotReady) pause_ms(1);
}

SCENARIO(launches_on_a_full_queue) {
  start();
  cudaStream_t stream = make_stream();
  for (int i = 0; i < 3000; ++i) BLAME("spin-wait", work<<<1, 1, 0, stream>>>(100));
  cudaStreamSynchronize(stream);
}

SCENARIO(spinning_in_a_blocking_copy) {
  start(cudaDeviceScheduleYield);
  char* device = device_memory(4);
  int result = 0;
  work<<<1, 1>>>(100'000);
  BLAME("spin-wait", cudaMemcpy(&result, device, sizeof result, cudaMemcpyDeviceToHost));
}

SCENARIO(graphs_and_per_thread_streams) {
  start();
  cudaStream_t stream = make_stream();
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  for (int i = 0; i < 4; ++i) work<<<1, 1, 0, stream>>>(5000);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&runnable, graph, 0);
  for (int i = 0; i < 4; ++i) cudaGraphLaunch(runnable, stream);
  work<<<1, 1, 0, cudaStreamPerThread>>>(30'000);
  cudaStreamSynchronize(cudaStreamPerThread);
  cudaStreamSynchronize(stream);
}
// clang-format on
