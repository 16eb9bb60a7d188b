// What the real recorder sees of the host's side, on the stand-in for CUPTI.
#include <gmock/gmock.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include <algorithm>
#include <map>
#include <regex>

#include "recorder/functions.hpp"
#include "recorder/recorded.hpp"

namespace sluice::test {
namespace {

using testing::ElementsAre;
using trace::thread_state;

recorded record_host(const std::string& behaviour, const std::string& options = "") {
  return record(options + " -- " + built("fake_host_program") + ' ' + behaviour);
}

// The stack and state that the samples of the launching thread give the most time.
trace::sample heaviest_sample(const trace::run& run) {
  std::map<std::pair<trace::stack_id, thread_state>, trace::time_ns> time;
  for (const trace::sample& seen : run.samples) {
    if (seen.thread != run.calls.back().thread || seen.stack == 0) continue;
    time[{seen.stack, seen.state}] += seen.end - seen.begin;
  }
  if (time.empty()) throw std::runtime_error{"no sample has a stack"};
  const auto most = std::ranges::max_element(time, {}, [](const auto& e) { return e.second; });
  return {.stack = most->first.first, .state = most->first.second};
}

// "function:line" for each frame.
std::string text_of(const trace::run& run, trace::stack_id stack) {
  std::string text;
  for (const trace::frame& frame : run.stacks.at(stack)) {
    text.append(run.strings[frame.function]) += ':' + std::to_string(frame.line) + '\n';
  }
  return text;
}

bool allows_perf_events() {
  perf_event_attr wanted{};
  wanted.type = PERF_TYPE_SOFTWARE;
  wanted.size = sizeof wanted;
  wanted.exclude_kernel = 1;
  const long file = syscall(SYS_perf_event_open, &wanted, 0, -1, -1, 0);
  return file >= 0 && close(static_cast<int>(file)) == 0;
}

TEST(Samples, NameTheLineThatSleeps) {
  if (!std::filesystem::exists("/proc/self/syscall")) GTEST_SKIP() << "no /proc/self/syscall";
  for (const char* behaviour : {"sleeps", "sleeps-in-a-thread"}) {
    const recorded result = record_host(behaviour);
    const trace::sample most = heaviest_sample(result.runs.at(0));
    EXPECT_EQ(most.state, thread_state::sleeping);
    EXPECT_THAT(text_of(result.runs[0], most.stack),
                testing::ContainsRegex("read_input.*between_launches[^\n]*:" + result.output));
  }
}

TEST(Samples, NameTheFunctionThatComputesOrSayWhyNot) {
  const recorded result = record_host("computes");
  const trace::run& run = result.runs.at(0);
  if (!allows_perf_events()) {
    EXPECT_THAT(run.gaps, testing::Contains(testing::HasSubstr("perf event")));
    return;
  }
  const trace::sample most = heaviest_sample(run);
  EXPECT_EQ(most.state, thread_state::running);
  EXPECT_THAT(text_of(run, most.stack),
              testing::ContainsRegex("parse_input.*between_launches[^\n]*:" + result.output));
}

TEST(Samples, OverlapNeitherEachOtherNorCalls) {
  for (const char* behaviour : {"sleeps", "computes"}) {
    const trace::run run = std::move(record_host(behaviour).runs.at(0));
    ASSERT_FALSE(run.samples.empty());
    std::vector<std::pair<trace::time_ns, trace::time_ns>> stretches;
    for (const trace::call& call : run.calls) stretches.emplace_back(call.begin, call.end);
    for (const trace::sample& seen : run.samples) stretches.emplace_back(seen.begin, seen.end);
    std::ranges::sort(stretches);
    for (std::size_t i = 1; i < stretches.size(); ++i) {
      ASSERT_LE(stretches[i - 1].second, stretches[i].first);
    }
  }
}

// Runs it with each interpreter in SLUICE_TEST_PYTHONS. Its first line is line 3 of the script.
std::vector<recorded> record_python(const std::string& code) {
  const std::filesystem::path folder = testing::TempDir() + "python-" + std::to_string(getpid());
  std::filesystem::create_directories(folder / "site-packages/torch/autograd");
  std::ofstream{folder / "site-packages/torch/autograd/graph.py"}
      << "import time\nclass Loader:\n  def __next__(self): time.sleep(0.04)\n"
         "def backward(cuda): cuda.fake_launch_from_autograd()\n";
  std::ofstream{folder / "train.py"}
      << "import ctypes, threading, time; from torch.autograd.graph import *\n"
      << "cuda = ctypes.CDLL(" << built("fake/libcupti.so") << "); cuda.fake_start_driver()\n"
      << code;
  const char* listed = std::getenv("SLUICE_TEST_PYTHONS");
  std::istringstream pythons{listed != nullptr ? listed : built("recorded-python")};
  std::vector<recorded> results;
  for (std::string python; std::getline(pythons, python, ':');) {
    results.push_back(record("-- env PYTHONPATH=" + (folder / "site-packages").string() + ' ' +
                             python + ' ' + (folder / "train.py").string()));
  }
  std::filesystem::remove_all(folder);
  return results;
}

TEST(Samples, NameTheLineOfPythonThatSleeps) {
  for (const recorded& result : record_python("def train():\n"
                                              "  for step in range(5):\n"
                                              "    cuda.fake_launch()\n"
                                              "    next(Loader())\n"
                                              "train()\n")) {
    const trace::sample most = heaviest_sample(result.runs.at(0));
    EXPECT_EQ(most.state, thread_state::sleeping);
    EXPECT_THAT(text_of(result.runs[0], most.stack),
                testing::EndsWith("__next__:3\ntrain:6\n<module>:7\n"));
  }
}

TEST(Samples, FollowTheMainThreadWhileAnotherSubmits) {
  for (const recorded& result :
       record_python("cuda.fake_launch_from_autograd()\n"
                     "while time.thread_time() < 0.3: sum(range(100000))\n")) {
    const trace::run& run = result.runs.at(0);
    EXPECT_TRUE(std::ranges::any_of(run.samples, [&](const trace::sample& seen) {
      return seen.thread == run.process.pid && seen.state == thread_state::running &&
             text_of(run, seen.stack).ends_with("<module>:4\n");
    }));
  }
}

TEST(Samples, SurviveCodeAndThreadsThatComeAndGo) {
  for (const recorded& result :
       record_python("def work():\n"
                     "  cuda.fake_launch()\n"
                     "  for i in range(100): exec('f = lambda n: n and f(n - 1)\\nf(300)', {})\n"
                     "for i in range(30): t = threading.Thread(target=work); t.start(); work(); "
                     "t.join()\n")) {
    EXPECT_EQ(result.status, 0);
    EXPECT_FALSE(result.runs.at(0).samples.empty());
  }
}

TEST(Stacks, UnderOneLineOfPythonAreToldApartByTheirNativeFrames) {
  for (const recorded& result :
       record_python("plugin = ctypes.CDLL(" + built("fake/libplugin.so") +
                     ")\n"
                     "for i in range(50): plugin.call_twice(cuda.fake_launch)\n")) {
    const trace::run& run = result.runs.at(0);
    ASSERT_EQ(run.calls.size(), 100U);
    for (std::size_t i = 2; i < run.calls.size(); ++i) {
      ASSERT_EQ(run.calls[i].stack, run.calls[i - 2].stack) << i;
      ASSERT_NE(run.calls[i].stack, run.calls[i - 1].stack) << i;
    }
  }
}

TEST(Stacks, OfPythonAreRightInAnyOrderAndAtAnyDepth) {
  constexpr std::size_t calls = 600;
  const auto depth_of = [](std::size_t i) { return i < calls / 2 ? i % 3 : i * i % 101; };
  for (const recorded& result :
       record_python("def down(n, odd):\n"
                     "  if n: down(n - 1, odd)\n"
                     "  elif odd: cuda.fake_launch()\n"
                     "  else: cuda.fake_launch()\n"
                     "for i in range(600): down(i % 3 if i < 300 else i * i % 101, i % 2)\n")) {
    const trace::run& run = result.runs.at(0);
    ASSERT_EQ(run.calls.size(), calls);
    for (std::size_t i = 0; i < calls; ++i) {
      std::string expected = i % 2 == 1 ? "down:5\n" : "down:6\n";
      for (std::size_t n = depth_of(i); n > 0; --n) expected += "down:4\n";
      const std::string found = text_of(run, run.calls[i].stack);
      ASSERT_EQ(found.substr(found.find("down:")), expected + "<module>:7\n") << i;
    }
  }
}

TEST(Stacks, OfABackwardPassHaveTheLineThatWaitsForIt) {
  for (const recorded& result : record_python("cuda.fake_launch()\n"
                                              "backward(cuda)\n"
                                              "cuda.fake_launch_from_autograd()\n")) {
    const trace::run& run = result.runs.at(0);
    EXPECT_THAT(text_of(run, run.calls.at(1).stack), testing::EndsWith("backward:4\n<module>:4\n"));
    EXPECT_THAT(text_of(run, run.calls.at(2).stack), testing::Not(testing::HasSubstr("<module>")));
  }
}

TEST(Samples, InterruptNoSystemCall) { EXPECT_EQ(record_host("interruptions").status, 0); }

TEST(Samples, SurviveLibrariesThatAreHalfLoaded) {
  for (int round = 0; round < 5; ++round) EXPECT_EQ(record_host("plugins").status, 0);
}

// It may be managed memory, whose pages would move.
TEST(Samples, TouchNothingBeyondAThreadsStack) {
  if (!std::filesystem::exists("/proc/self/syscall")) GTEST_SKIP() << "no /proc/self/syscall";
  const recorded result = record_host("sleeps-below-other-memory");
  const trace::run& run = result.runs.at(0);
  EXPECT_THAT(text_of(run, heaviest_sample(run).stack), testing::HasSubstr("read_input"));
  EXPECT_EQ(result.output, "0");
}

TEST(Samples, CanBeTurnedOff) {
  const trace::run run = std::move(record_host("sleeps", "--no-samples").runs.at(0));
  EXPECT_TRUE(run.samples.empty());
  EXPECT_FALSE(run.observed.has(trace::capability::samples));
}

TEST(Ranges, AreRecordedInEveryFormOfNvtx) {
  const recorded result = record_host("ranges");
  const trace::run& run = result.runs.at(0);
  EXPECT_EQ(result.output, "1 0 -1");
  std::vector<std::string_view> names;
  for (const trace::range& range : run.ranges) {
    names.push_back(run.strings[range.name]);
    EXPECT_LE(range.begin, run.calls.at(0).begin);
    EXPECT_GE(range.end, run.calls[0].end);
    EXPECT_EQ(range.thread, run.calls[0].thread);
  }
  EXPECT_THAT(names, ElementsAre("before the driver", "größe", "solver:sweep", "epoch 1"));
}

TEST(Windows, FollowTheProfilersCallsOnRequest) {
  EXPECT_TRUE(record_host("profiles").runs.at(0).windows.empty());
  const trace::run run = std::move(record_host("profiles", "--profiler-range").runs.at(0));
  ASSERT_EQ(run.windows.size(), 2U);
  ASSERT_EQ(run.calls.size(), 8U);
  EXPECT_EQ(run.windows[1].begin, run.calls[5].end);
  EXPECT_EQ(run.windows[1].end, run.calls[7].begin);
}

TEST(Windows, LeaveOutTheWarmUp) {
  const trace::run run = std::move(record_host("sleeps", "--skip 0.1").runs.at(0));
  ASSERT_EQ(run.windows.size(), 1U);
  EXPECT_GE(run.windows[0].end, run.calls.back().end);
}

TEST(Windows, ThatWouldBeEmptyAreDroppedWithAWord) {
  const trace::run run = std::move(record_host("graph", "--skip 900 --profiler-range").runs.at(0));
  EXPECT_TRUE(run.windows.empty());
  EXPECT_THAT(run.gaps, testing::Contains(testing::HasSubstr("--skip was not applied")));
  EXPECT_THAT(run.gaps, testing::Contains(testing::HasSubstr("never called cudaProfilerStart")));
}

TEST(Graphs, AreTimedAsAWholeUnlessAskedOtherwise) {
  const trace::run whole = std::move(record_host("graph").runs.at(0));
  ASSERT_EQ(whole.works.size(), 1U);
  EXPECT_EQ(whole.strings[whole.works[0].name], trace::whole_graph_name);
  EXPECT_EQ(whole.works[0].correlation, whole.calls.at(0).correlation);
  EXPECT_EQ(record_host("graph", "--graph-kernels").runs.at(0).works.size(), 3U);
}

TEST(Copies, OfABatchAreSummedAndUseTheirBuffers) {
  if (CUDA_VERSION < 13000) GTEST_SKIP() << "the toolkit is older than CUDA 13";
  const trace::run run = std::move(record_host("batches").runs.at(0));
  ASSERT_EQ(run.calls.size(), 5U);
  EXPECT_EQ(run.calls[3].bytes, 0x600U);
  EXPECT_NE(run.calls[3].stream, trace::no_stream);
  EXPECT_EQ(run.calls[4].bytes, 0U) << "the lists of a refused batch are not read";
  std::vector<std::uint64_t> used;
  for (const trace::memory_use& use : run.uses) used.push_back(use.address);
  // The newest has not yet outlived another allocation.
  EXPECT_THAT(used, testing::UnorderedElementsAre(0x10000U, 0x20000U));
  // Like CUPTI 12.8, the stand-in has no records of the copies themselves.
  EXPECT_FALSE(run.complete);
  EXPECT_THAT(run.gaps, testing::Contains(testing::HasSubstr("copies of 1 batch ")));
}

TEST(Copies, OfTheSameDataHaveTheSameFingerprint) {
  const trace::run run = std::move(record_host("uploads").runs.at(0));
  ASSERT_EQ(run.fingerprints.size(), 3U) << "zeros and unmapped memory have none";
  EXPECT_EQ(run.fingerprints[0].correlation, run.calls.at(2).correlation);
  EXPECT_NE(run.fingerprints[0].hash, run.fingerprints[1].hash);
  EXPECT_EQ(run.fingerprints[0].hash, run.fingerprints[2].hash);
}

TEST(Exit, InsideACallGivesUpTheLastFlushAndSaysSo) {
  const recorded result = record_host("exits-in-a-call");
  EXPECT_EQ(result.status, 3);
  EXPECT_FALSE(result.runs.at(0).complete);
  EXPECT_THAT(result.runs[0].gaps, testing::Contains(testing::HasSubstr("signal handler")));
}

TEST(Exit, InsideARangeWaitsForNoLockThatTheThreadHolds) {
  EXPECT_EQ(record_host("exits-in-a-range").status, 3);
}

TEST(Exit, BesideThreadsThatStillLaunchIsClean) {
  // LeakSanitizer's own scan crashes on threads that use a loaded library's thread-local storage.
  const std::string command =
      "-- env LSAN_OPTIONS=detect_leaks=0 " + built("fake_host_program") + " detached";
  for (int round = 0; round < 5; ++round) EXPECT_EQ(record(command).status, 0);
}

TEST(Versions, ThatCannotSeeLoadsOrArgumentsDoNotClaimTo) {
  const recorded old = record("-- env FAKE_OLD_CUPTI=1 " + built("fake_host_program") + " graph");
  EXPECT_FALSE(old.runs.at(0).observed.has(trace::capability::code_loads));
  // No driver is loaded, so there is no cuFuncGetParamInfo either.
  EXPECT_FALSE(old.runs[0].observed.has(trace::capability::kernel_arguments));
  EXPECT_EQ(record_host("graph").runs.at(0).observed.has(trace::capability::code_loads),
            CUDA_VERSION >= 12040);
}

TEST(Functions, ThatCopyFillPrefetchOrLaunchAreAllDecoded) {
  const std::regex relevant{"CBID_(cu\\w*(Memcpy|Memset|Prefetch|Launch|Batch)\\w*)"};
  const std::regex ignored{
      // These build a graph, whose launch is decoded.
      "cuGraph(Add|Exec|Mem|Batch).*"
      // No program has been able to call these since CUDA 3.2, or ever.
      "|cu64.*|cuMemcpy_v2|cuMemcpy([HDA]to[HDA]|[23]D)(Async|Unaligned)?|cuMemset(D2)?D[0-9]+"
      // It moves no data.
      "|cuMemDiscardBatchAsync.*"
      // It has a stream on each of several GPUs, and a call's record has room for one.
      "|cuLaunchCooperativeKernelMultiDevice"
      // Replaced by their second versions before CUDA 12.
      "|cuStreamBatchMemOp(_ptsz)?"};
  std::ifstream header{SLUICE_CUPTI_INCLUDE_DIR "/cupti_driver_cbid.h"};
  int checked = 0;
  std::smatch found;
  for (std::string line; std::getline(header, line);) {
    if (!std::regex_search(line, found, relevant)) continue;
    const std::string name = found[1];
    EXPECT_NE(recorder::decoder_for(name) != nullptr, std::regex_match(name, ignored)) << name;
    ++checked;
  }
  EXPECT_GT(checked, 100);
}

}  // namespace
}  // namespace sluice::test
