// A program that fails in the way its argument names, on the stand-ins for CUPTI and the driver.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <thread>

#include "recorder/fake/cupti.hpp"
#include "support/fork_at_rest.hpp"

// Like a static runtime's function, whose first call starts the driver.
extern "C" [[gnu::noinline]] cudaError_t cudaGetDeviceCount(int* /*count*/) {
  fake::start_driver();
  return cudaSuccess;
}

namespace {

void allocate(int status) {
  CUdeviceptr memory = 0;
  const cuMemAlloc_v2_params parameters{&memory, std::size_t{2} << 30};
  fake::call("cuMemAlloc_v2", &parameters, [&] { return status; });
}

void launch(unsigned threads) {
  static int kernel = 0;
  const cuLaunchKernel_params parameters{
      reinterpret_cast<CUfunction>(&kernel), 3, 2, 1, threads, 1, 1, 0, nullptr, nullptr, nullptr};
  fake::call("cuLaunchKernel", &parameters, [&] { return threads > 1024 ? 1 : 0; });
}

void check(int status) {
  fake::call("cudaGetLastError_v3020", nullptr, [&] { return status; });
}

void ask_for_device() {
  fake::call("cudaGetDevice_v3020", nullptr, [] { return 3; });
}

void in_child(const std::function<void()>& work) {
  if (sluice::test::fork_at_rest() == 0) {
    work();
    std::_Exit(0);
  }
  wait(nullptr);
}

// As a daemon does. Exits with how many bytes of the child's file were read or written.
void reuse_descriptors_in_child() {
  allocate(0);
  const int file = memfd_create("log", 0);
  if (ftruncate(file, 100) != 0) std::exit(1);
  in_child([&] {
    for (int number = 3; number < 64; ++number) dup2(file, number);
    std::thread{allocate, 3}.join();
  });
  std::exit(static_cast<int>(lseek(file, 0, SEEK_CUR)));
}

void use_destroyed_stream() {
  CUstream stream = nullptr;
  const cuStreamCreate_params creation{&stream, 0};
  fake::call("cuStreamCreate", &creation,
             [&] { return (stream = reinterpret_cast<CUstream>(14)) == nullptr; });
  const cuStreamDestroy_v2_params destruction{stream};
  fake::call("cuStreamDestroy_v2", &destruction, [] { return 0; });
  const cuStreamSynchronize_params waiting{stream};
  fake::call("cuStreamSynchronize", &waiting, [] { return 400; });
}

void launch_no_kernel(const char* name) {
  fake::name_kernels(name);
  const cudaLaunchKernel_v7000_params parameters{};
  fake::call("cudaLaunchKernel_v7000", &parameters, [] { return cudaErrorInvalidDeviceFunction; });
}

// Long after the last allocation, two kernels of a loop use a buffer each. The third is refused.
void use_old_buffers() {
  for (CUdeviceptr address = 0x1000; address <= 0x9000; address += 0x1000) {
    CUdeviceptr memory = address;
    const cuMemAlloc_v2_params parameters{&memory, 0x1000};
    fake::call("cuMemAlloc_v2", &parameters, [] { return 0; });
  }
  static std::array<char, 3> kernels;
  for (std::size_t i = 0; i < 6000; ++i) {
    const std::size_t which = i % kernels.size();
    CUdeviceptr buffer = i < 5000 ? 0 : 0x1000 * (which + 1);
    void* argument = &buffer;
    cuLaunchKernel_params parameters{};
    parameters.f = reinterpret_cast<CUfunction>(&kernels.at(which));
    parameters.kernelParams = &argument;
    const auto answer = [&] { return which == 2 && i > 2 ? 1 : 0; };
    fake::call("cudaLaunchKernel_v7000", nullptr,
               [&] { return fake::call("cuLaunchKernel", &parameters, answer); });
  }
}

void load_library() {
  const auto plugin =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("fake/libwarming.so");
  alarm(20);  // Ends a deadlock.
  if (dlopen(plugin.c_str(), RTLD_NOW) == nullptr) std::exit(1);
}

[[gnu::noinline]] void give_up() {
  allocate(0);
  std::atexit([] { std::_Exit(7); });  // The recorder's own handler never runs.
  std::exit(1);
}

const std::map<std::string, std::function<void()>> behaviours{
    {"out-of-memory", [] { allocate(2); }},
    {"large-block", [] { check(0), launch(4096), check(1); }},
    {"large-stack", [] { launch(1), launch(1); }},
    {"refused-kernel", [] { launch_no_kernel("assign"); }},
    {"no-kernel", [] { launch_no_kernel(reinterpret_cast<const char*>(0x1000)); }},
    {"old-buffers", use_old_buffers},
    {"loads-library", load_library},
    {"destroyed-stream", use_destroyed_stream},
    {"child-fails", [] { in_child([] { allocate(3); }); }},
    {"child-reuses-descriptors", reuse_descriptors_in_child},
    {"child-asks", [] { in_child(ask_for_device), ask_for_device(); }},
    {"child-exits", [] { in_child([] { std::atexit([] { allocate(3); }), std::exit(0); }); }},
    {"thread-exits", [] { std::thread{give_up}.join(); }},
    {"thread-ends", [] { std::thread{allocate, 0}.join(), std::_Exit(0); }}};

}  // namespace

int main(int argc, char** argv) {
  cudaGetDeviceCount(nullptr);
  behaviours.at(argc > 1 ? argv[1] : "")();
}
