// Ordinary CUDA programs that know nothing of Sluice, for the benchmark to run plainly and under
// `sluice run`. Each checks its results, and prints a name, a number and a unit on each line.

#include <cuda.h>
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <iostream>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace {

constexpr std::size_t mib = std::size_t{1} << 20;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "sluice-bench-run: %s\n", what);
  std::_Exit(1);
}

void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

__global__ void occupy(long long microseconds) {
  const auto now = [] {
    long long nanoseconds = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
  };
  for (const long long end = now() + 1000 * microseconds; now() < end;) {
  }
}

template <class Action>
double seconds_of(Action action) {
  const auto began = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

void report(const char* name, const char* unit, double value) {
  std::printf("%s %.9g %s\n", name, value, unit);
}

char* untouched_memory(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "out of memory");
  return static_cast<char*>(memory);
}

template <class Visit>
void for_each_eighth(std::size_t bytes, Visit visit) {
  std::vector<std::jthread> threads;
  for (std::size_t i = 0; i < 8; ++i) threads.emplace_back(visit, i * (bytes / 8), bytes / 8);
}

void copies() {
  constexpr std::size_t bytes = 2048 * mib;
  constexpr std::size_t pinned_bytes = 128 * mib;
  char* const source = untouched_memory(bytes);
  char* const target = untouched_memory(bytes);
  for_each_eighth(bytes, [&](std::size_t begin, std::size_t size) {
    for (std::size_t at = begin; at < begin + size; at += mib) {
      std::memset(source + at, static_cast<int>(1 + at / mib % 251), mib);
    }
  });
  char* device = nullptr;
  char* pinned = nullptr;
  check(cudaMalloc(&device, bytes));
  check(cudaMallocHost(&pinned, pinned_bytes));
  const auto copy = [](char* to, const char* from, std::size_t size, cudaMemcpyKind kind) {
    return size / 1e9 / seconds_of([&] {
             check(cudaMemcpy(to, from, size, kind));
             check(cudaDeviceSynchronize());
           });
  };
  double link = 0;
  for (int i = 0; i < 4; ++i) {
    link = std::max(link, copy(device, pinned, pinned_bytes, cudaMemcpyHostToDevice));
  }
  report("link", "GB/s", link);
  report("first_upload", "GB/s", copy(device, source, 256 * mib, cudaMemcpyHostToDevice));
  report("upload", "GB/s", copy(device, source, bytes, cudaMemcpyHostToDevice));
  report("download", "GB/s", copy(target, device, bytes, cudaMemcpyDeviceToHost));
  const auto compare = [&](std::size_t begin, std::size_t size) {
    require(std::memcmp(source + begin, target + begin, size) == 0, "a copy is wrong");
  };
  for_each_eighth(bytes, compare);
  report("download_again", "GB/s", copy(target, device, bytes, cudaMemcpyDeviceToHost));
  for_each_eighth(bytes, compare);
}

// Each of 200 jobs gets memory, a stream and a thread that waits for it. One in twenty takes 100
// ms.
void thread_a_job() {
  const auto run_job = [](int number) {
    char* host = nullptr;
    char* device = nullptr;
    cudaStream_t stream = nullptr;
    check(cudaMallocHost(&host, mib));
    check(cudaMalloc(&device, mib));
    check(cudaStreamCreate(&stream));
    host[0] = static_cast<char>(number);
    check(cudaMemcpyAsync(device, host, mib, cudaMemcpyHostToDevice, stream));
    occupy<<<1, 1, 0, stream>>>(number % 20 == 0 ? 100'000 : 250);
    check(cudaMemcpyAsync(host, device, mib, cudaMemcpyDeviceToHost, stream));
    return std::jthread([=] {
      check(cudaStreamSynchronize(stream));
      require(host[0] == static_cast<char>(number), "a job's result is wrong");
      check(cudaStreamDestroy(stream));
      check(cudaFreeHost(host));
      check(cudaFree(device));
    });
  };
  report("time", "s", seconds_of([&] {
           std::vector<std::jthread> jobs;
           for (int i = 0; i < 200; ++i) jobs.push_back(run_job(i));
         }));
}

// Four threads make a context each.
void contexts() {
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  require(driver != nullptr, "there is no driver");
  const auto start = reinterpret_cast<CUresult (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto create = reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(
      dlsym(driver, "cuCtxCreate_v2"));
  const auto destroy = reinterpret_cast<CUresult (*)(CUcontext)>(dlsym(driver, "cuCtxDestroy_v2"));
  require(start(0) == CUDA_SUCCESS, "the driver does not start");
  report("time", "s", seconds_of([&] {
           std::vector<CUcontext> made(4);
           std::vector<std::jthread> threads;
           for (CUcontext& each : made) {
             threads.emplace_back([&] {
               require(create(&each, CU_CTX_SCHED_BLOCKING_SYNC, 0) == CUDA_SUCCESS, "no context");
               occupy<<<1, 1>>>(1000);
               check(cudaDeviceSynchronize());
             });
           }
           threads.clear();
           for (CUcontext each : made) destroy(each);
         }));
}

// So that two processes which take turns meet the same conditions.
void keep_to_last_core() {
  cpu_set_t cores;
  require(sched_getaffinity(0, sizeof(cores), &cores) == 0, "the affinity cannot be read");
  for (int core = 0; CPU_COUNT(&cores) > 1; ++core) CPU_CLR(core, &cores);
  require(sched_setaffinity(0, sizeof(cores), &cores) == 0, "the affinity cannot be set");
}

// For each line of input, times a batch of that case and prints the microseconds for one. At the
// end of the input, it waits for long kernels.
void waits() {
  keep_to_last_core();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  const auto launch_and_wait = [&](long long microseconds) {
    occupy<<<1, 1, 0, stream>>>(microseconds);
    check(cudaStreamSynchronize(stream));
  };
  std::vector<char> host(4096);
  char* device = nullptr;
  check(cudaMalloc(&device, host.size()));
  const auto round_trip = [&] {
    check(cudaMemcpy(device, host.data(), host.size(), cudaMemcpyHostToDevice));
    check(cudaMemcpy(host.data(), device, host.size(), cudaMemcpyDeviceToHost));
  };
  const auto time_batch = [&](int repeats, auto action) {
    const auto repeat = [&](int count) {
      for (int i = 0; i < count; ++i) action();
      check(cudaStreamSynchronize(stream));
    };
    repeat(1 + repeats / 10);  // The GPU and the caches were the other process's.
    std::printf("%.9g\n", 1e6 * seconds_of([&] { repeat(repeats); }) / repeats);
    std::fflush(stdout);
  };
  for (std::string name; std::getline(std::cin, name);) {
    if (name == "launch") time_batch(1000, [&] { occupy<<<1, 1, 0, stream>>>(0); });
    if (name == "wait_20") time_batch(100, [&] { launch_and_wait(20); });
    if (name == "wait_200") time_batch(20, [&] { launch_and_wait(200); });
    if (name == "wait_1000") time_batch(5, [&] { launch_and_wait(1000); });
    if (name == "small_copies") time_batch(200, round_trip);
  }
  const std::clock_t cpu_before = std::clock();
  report("long_waits", "s", seconds_of([&] {
           for (int i = 0; i < 25; ++i) launch_and_wait(20'000);
         }));
  report("long_waits_cpu", "s", static_cast<double>(std::clock() - cpu_before) / CLOCKS_PER_SEC);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view name = argc == 2 ? argv[1] : "";
  if (name == "contexts") return contexts(), 0;
  if (name == "thread_a_job") check(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  occupy<<<1, 1>>>(0);
  check(cudaDeviceSynchronize());
  if (name == "copies") return copies(), 0;
  if (name == "thread_a_job") return thread_a_job(), 0;
  if (name == "waits") return waits(), 0;
  require(false, "the argument is copies, thread_a_job, contexts or waits");
}
