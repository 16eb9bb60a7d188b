// Short CUDA programs that each have one fault, or come close to one, for the doctor to judge.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <chrono>
#include <cstddef>
#include <thread>
#include <vector>

inline constexpr std::size_t mib = std::size_t{1} << 20;

int add_scenario(const char* name, void (*body)());
void print_expectation(const char* rule, int line);

#define SCENARIO(name)                                       \
  static void name();                                        \
  static const int name##_added = add_scenario(#name, name); \
  static void name()

/// Runs the statement, and tells the test to expect a warning of that rule on this line.
#define BLAME(rule, ...) (print_expectation(rule, __LINE__), __VA_ARGS__)
/// Tells the test that warnings of that rule are no false alarms.
#define ALLOW(rule) print_expectation(rule, 0)

/// Keeps its threads busy for that long.
static __global__ void work(int microseconds, void* /*data*/ = nullptr) {
  const auto now = [] {
    long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  };
  for (const long long end = now() + 1000LL * microseconds; now() < end;) {
  }
}

/// Starts CUDA, with sleeping waits unless told otherwise, and loads this file's `work`.
static void start(unsigned flags = cudaDeviceScheduleBlockingSync) {
  cudaFuncAttributes attributes;
  cudaSetDeviceFlags(flags);
  cudaFuncGetAttributes(&attributes, work);
}

inline cudaStream_t make_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, flags);
  return stream;
}

inline char* device_memory(std::size_t bytes) {
  char* memory = nullptr;
  cudaMalloc(&memory, bytes);
  return memory;
}

inline char* pinned_memory(std::size_t bytes) {
  char* memory = nullptr;
  cudaMallocHost(&memory, bytes);
  return memory;
}

/// Counts the steps of a loop whose fault costs less on a faster host. The doctor warns only of
/// what takes long enough, so the loop lasts for 400 ms however soon `least` steps are over.
class costly_steps {
 public:
  explicit costly_steps(int least) : left_(least) {}
  bool next() { return left_-- > 0 || std::chrono::steady_clock::now() < end_; }

 private:
  int left_;
  std::chrono::steady_clock::time_point end_ =
      std::chrono::steady_clock::now() + std::chrono::milliseconds{400};
};

inline void pause_ms(int milliseconds) {
  std::this_thread::sleep_for(std::chrono::milliseconds{milliseconds});
}
