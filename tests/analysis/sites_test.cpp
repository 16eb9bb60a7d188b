#include "analysis/timeline/sites.hpp"

#include <gtest/gtest.h>

#include "analysis/wording.hpp"

namespace sluice::analysis {
namespace {

struct spelt_frame {
  std::string_view function, file;
  std::uint32_t line;
  std::string_view module;
};

trace::run run_with(std::initializer_list<spelt_frame> frames) {
  trace::run run;
  trace::stack& stack = run.stacks.emplace_back();
  for (const spelt_frame& f : frames) {
    stack.push_back({run.strings.intern(f.function), run.strings.intern(f.file), f.line,
                     run.strings.intern(f.module), 0x4d2});
  }
  run.works.push_back({.name = run.strings.intern("void ml::assign<float>(float*)")});
  return run;
}

std::string site_of(std::initializer_list<spelt_frame> frames) {
  const trace::run run = run_with(frames);
  const std::vector<site> path = site_finder{run}.path_of(1);
  return path.empty() ? "" : site_text(path.front());
}

TEST(Site, IsPastTheLaunchStubThatBearsTheKernelsName) {
  EXPECT_EQ(
      site_of({{"__cudaLaunchKernel_helper", "/cuda/include/crt/device_functions.h", 3, "/app"},
               {"__device_stub__ZN2ml6assignIfEEvPT_(float*)", "/tmp/x.cudafe1.stub.c", 13, "/app"},
               {"void ml::assign<float>(float*)", "/src/kernels.cu", 5, "/app"},
               {"step(int)", "/src/main.cu", 88, "/app"}}),
      "step, main.cu:88");
}

TEST(Site, NamesAnOperatorWithoutItsOverload) {
  for (const auto& [function, shown] : {std::pair{"at::_ops::to_dtype_layout::call", "aten::to"},
                                        {"at::_ops::sum_dim_IntList::call", "aten::sum"},
                                        {"at::_ops::add__Tensor::call", "aten::add_"},
                                        {"at::_ops::_to_copy::call", "aten::_to_copy"},
                                        {"at::_ops::copy_::call", "aten::copy_"}}) {
    const trace::run run = run_with({{function, "", 0, "/site-packages/torch/lib/libtorch_cpu.so"},
                                     {"step", "/src/train.py", 9, ""}});
    EXPECT_EQ(site_finder{run}.framework_frame_of(1), shown);
  }
}

TEST(Site, IsPastThrustAndTheStandardLibrary) {
  EXPECT_EQ(site_of({{"do_deallocate",
                      "/opt/cuda/include/cccl/thrust/system/cuda/memory_resource.h", 70, "/app"},
                     {"thrust::device_vector<int>::~device_vector()", "", 0, "/app"},
                     {"reset", "/usr/include/c++/12/bits/unique_ptr.h", 200, "/app"},
                     {"main", "/src/main.cu", 7, "/app"}}),
            "main, main.cu:7");
}

TEST(Site, IsTheUsersPythonLine) {
  EXPECT_EQ(site_of({{"at::native::copy_kernel()", "", 0,
                      "/env/site-packages/torch/lib/libtorch_cuda.so"},
                     {"_PyEval_EvalFrameDefault", "Python/ceval.c", 900, "/env/bin/python3.12"},
                     {"to", "/env/lib/python3.12/site-packages/torch/nn/module.py", 1300, ""},
                     {"<module>", "/home/train.py", 24, ""}}),
            "<module>, train.py:24");
}

TEST(Site, IsFunctionAndModuleWithoutDebugInformation) {
  EXPECT_EQ(site_of({{"cudaFree", "", 0, "/app"},
                     {"pool::trim(unsigned long)", "", 0, "/lib/libpool.so"}}),
            "pool::trim in libpool.so");
  EXPECT_EQ(site_of({{"", "", 0, "/bin/app"}, {"__libc_start_main", "", 0, "/lib/libc.so.6"}}),
            "0x4d2 in app");
}

TEST(Site, IsALibrarysFrameOnAThreadWithNoUserCode) {
  EXPECT_EQ(site_of({{"c10::cuda::alloc()", "", 0, "/lib/libc10_cuda.so"},
                     {"start_thread", "", 0, "/lib/libc.so.6"}}),
            "c10::cuda::alloc in libc10_cuda.so");
}

TEST(Wording, ShortensNames) {
  EXPECT_EQ(short_name("std::vector<int> (anonymous namespace)::a::b<c<d> >(int) const"), "a::b");
  EXPECT_EQ(short_name("main::{lambda()#1}::operator()() const"), "lambda in main");
  EXPECT_EQ(short_name("main::$_0::operator()() const"), "lambda in main");
  EXPECT_EQ(short_name("ring::operator<<(int)"), "ring::operator<<");
}

}  // namespace
}  // namespace sluice::analysis
