// A program for the recorder to watch, on the stand-in for CUPTI. Its argument names what it does.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "recorder/fake/cupti.hpp"
#include "support/fork_at_rest.hpp"

void end_in_a_free(CUdeviceptr memory);

namespace {

using namespace std::chrono_literals;

const auto stream = reinterpret_cast<CUstream>(14);
thread_local std::uint64_t kernel_end = 0;

int succeed() { return 0; }

int wait_for_kernel() {
  using clock = std::chrono::steady_clock;
  std::this_thread::sleep_until(clock::time_point{std::chrono::nanoseconds{kernel_end}});
  return 0;
}

// Like a static runtime, this is one frame of the program that calls the driver.
[[gnu::noinline]] void runtime(const char* outer, const char* inner, const void* parameters,
                               const std::function<int()>& body, const void* own = nullptr) {
  fake::call(outer, own, [&] { return fake::call(inner, parameters, body); });
}

void allocate(CUdeviceptr address) {
  CUdeviceptr result = 0;
  const cuMemAlloc_v2_params parameters{&result, 4096};
  runtime("cudaMalloc_v3020", "cuMemAlloc_v2", &parameters,
          [&] { return (result = address) == 0 ? 2 : 0; });
}

void launch(std::chrono::nanoseconds length) {
  cuLaunchKernel_params parameters{};
  parameters.f = reinterpret_cast<CUfunction>(&kernel_end);
  parameters.hStream = stream;
  runtime("cudaLaunchKernel_v7000", "cuLaunchKernel", &parameters, [&] {
    kernel_end = fake::run_kernel("_Z6assigni", stream, length.count());
    return 0;
  });
}

void synchronize() {
  const cuStreamSynchronize_params parameters{stream};
  runtime("cudaStreamSynchronize_v3020", "cuStreamSynchronize", &parameters, wait_for_kernel);
}

[[gnu::always_inline]] inline void finish_job() {
  const cuMemFree_v2_params parameters{0x1000};
  std::printf("%d\n", __LINE__ + 1);
  runtime("cudaFree_v3020", "cuMemFree_v2", &parameters, wait_for_kernel);
}

void launch_many(int count) {
  for (int i = 0; i < count; ++i) launch(1ns);
  synchronize();
}

void one_of_each() {
  CUstream made = nullptr;
  const cuStreamCreate_params creation{&made, CU_STREAM_NON_BLOCKING};
  fake::call("cuStreamCreate", &creation, [&] { return (made = stream) == nullptr; });
  allocate(0x1000);
  const cuMemcpyHtoDAsync_v2_params upload{0x1000, reinterpret_cast<void*>(0x9000), 64, nullptr};
  fake::call("cuMemcpyHtoDAsync_v2_ptsz", &upload, succeed);
  const cuMemcpy_params copy{0x8000, 0x9000, 32};
  const cudaMemcpy_v3020_params stated{nullptr, nullptr, 32, cudaMemcpyHostToHost};
  runtime("cudaMemcpy_v3020", "cuMemcpy", &copy, succeed, &stated);
  fake::call("cudaGetLastError_v3020", nullptr, [] { return 1; });
  launch(200ms);
  finish_job();
}

[[gnu::noinline]] void wait_in_a_generic_lambda() {
  [](auto parameters) __attribute__((always_inline)) {
    runtime("cudaStreamSynchronize_v3020", "cuStreamSynchronize", &parameters, succeed);
  }(cuStreamSynchronize_params{stream});
}

void poll() {
  const cuStreamQuery_params parameters{stream};
  for (int left = 100'000; left > 0; --left) {
    fake::call("cuStreamQuery", &parameters, [&] { return left == 1 ? 0 : 600; });
  }
}

void launch_from_three_lines() {
  for (int i = 0; i < 1000; ++i) {
    launch(1ns);
    launch(1ns);
    launch(1ns);
  }
}

// Each launch but the first of a kernel or a stream may go by the recorder's short cut.
void launch_again() {
  static std::array<char, 2> kernels;
  const auto launch_one = [](std::size_t kernel, CUstream on, int by_driver, int by_runtime) {
    cuLaunchKernel_params parameters{};
    parameters.f = reinterpret_cast<CUfunction>(&kernels.at(kernel));
    parameters.hStream = on;
    fake::name_kernels(kernel == 0 ? "first" : "second");
    fake::call("cudaLaunchKernel_v7000", nullptr, [&] {
      fake::call("cuLaunchKernel", &parameters, [&] { return by_driver; });
      return by_runtime;
    });
  };
  for (int round = 0; round < 20; ++round) {
    launch_one(0, stream, 0, 0);
    launch_one(1, nullptr, 0, 0);
    launch_one(0, nullptr, 1, 1);
    launch_one(1, stream, 0, 9);
    launch_one(1, stream, 0, 0);
  }
}

void fork_child() {
  allocate(0x1000);
  const pid_t child = sluice::test::fork_at_rest();
  if (child == 0) {
    allocate(0x2000);
    std::exit(0);
  }
  waitpid(child, nullptr, 0);
  allocate(0x3000);
}

void announce() {
  std::puts("ready");
  std::fflush(stdout);
}

// The launches make the recording grow, and opening a file is a cancellation point.
void launch_while_cancelled() {
  std::thread{[] {
    pthread_cancel(pthread_self());
    for (int i = 0; i < 10'000; ++i) launch(1ns);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    announce();
  }}.join();
}

const std::map<std::string, std::function<void()>> behaviours{
    {"cancelled", launch_while_cancelled},
    {"one-of-each", one_of_each},
    {"generic-lambda", wait_in_a_generic_lambda},
    {"poll", poll},
    {"three-lines", launch_from_three_lines},
    {"launch-again", launch_again},
    {"fork", fork_child},
    {"flood", [] { launch_many(50'000), announce(); }},
    {"drop", [] { fake::drop_records(), launch_many(1); }},
    {"segfault", [] { launch_many(1000), std::raise(SIGSEGV); }},
    {"kill", [] { launch_many(1000), std::raise(SIGKILL); }},
    {"hang", [] { launch_many(3), launch(100s), announce(), synchronize(); }},
    {"taken", [] { launch_many(1), announce(); }},
    {"ignore-failure", [] { allocate(0); }},
    {"tail-call", [] { end_in_a_free(0x1000); }},
    {"errno", [] { errno = EDOM, allocate(0), std::exit(errno); }},
    {"close-files", [] { closefrom(3), launch_many(10'000); }},
    {"threads",
     [] {
       for (int round = 0; round < 25; ++round) {
         std::vector<std::jthread> threads(8);
         for (std::jthread& thread : threads) thread = std::jthread{launch_many, 100};
       }
     }},
    {"signal", [] {
       // Only a thread of the recorder's could take it now, and that would end the process.
       sigset_t wanted;
       sigemptyset(&wanted);
       sigaddset(&wanted, SIGUSR1);
       pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
       kill(getpid(), SIGUSR1);
       sigwaitinfo(&wanted, nullptr);
     }}};

}  // namespace

// So that a segfault ends it by the signal under AddressSanitizer too.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __asan_default_options() { return "handle_segv=0"; }

int main(int argc, char** argv) {
  const std::string name = argc > 1 ? argv[1] : "";
  if (name == "taken") fake::occupy();
  fake::start_driver();
  behaviours.at(name)();
}
