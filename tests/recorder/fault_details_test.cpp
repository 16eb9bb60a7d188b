// What the recorder looks up about failures, on the stand-ins for CUPTI and the driver.
#include <algorithm>
#include <utility>

#include "recorder/recorded.hpp"
#include "support/fork_at_rest.hpp"

namespace sluice::test {
namespace {

using trace::detail_kind;
using values = std::vector<std::uint64_t>;

std::vector<trace::run> record_fault(const std::string& behaviour) {
  const std::string options = behaviour.starts_with("child-") ? options_for_forks() : "-- ";
  return record(options + built("fake_faulty_program") + ' ' + behaviour).runs;
}

values values_of(const trace::run& run, detail_kind kind) {
  values found;
  for (const trace::detail& figure : run.details) {
    if (figure.kind == kind) found.push_back(figure.value);
  }
  return found;
}

bool has_frame(const trace::run& run, detail_kind kind, std::string_view function) {
  const auto figure = std::ranges::find(run.details, kind, &trace::detail::kind);
  return figure != run.details.end() &&
         std::ranges::any_of(run.stacks.at(figure->stack), [&](const trace::frame& frame) {
           return run.strings[frame.function].find(function) != std::string_view::npos;
         });
}

TEST(Launches, ThatAreRefusedKeepNoOtherKernelFromBeingSearched) {
  const trace::run run = std::move(record_fault("old-buffers").at(0));
  values used;
  for (const trace::memory_use& use : run.uses) used.push_back(use.address);
  std::ranges::sort(used);
  EXPECT_EQ(used, (values{0x1000, 0x2000}));
}

TEST(FaultDetails, GiveTheFreeMemoryAtAFailedAllocation) {
  const auto runs = record_fault("out-of-memory");
  const trace::run& run = runs.at(0);
  EXPECT_EQ(values_of(run, detail_kind::free_bytes), values{1 << 30});
  EXPECT_EQ(values_of(run, detail_kind::total_bytes), values{80ULL << 30});
  EXPECT_EQ(run.details.at(0).time, run.calls.at(0).begin);
  EXPECT_EQ(run.details[0].thread, run.calls[0].thread);
}

// A script whose module torch._C answers with that expression.
recorded run_out_in_python(const std::string& answer) {
  return record("-- " + built("recorded-python") +
                " -c '"
                "import ctypes, sys, types\n"
                "stats = lambda device: " +
                answer +
                "\n"
                "sys.modules[\"torch._C\"] = types.SimpleNamespace(_cuda_memoryStats=stats)\n"
                "ctypes.CDLL(sys.argv[1]).fake_run_out_of_memory()\n"
                "print(sum(n for n in range(1000)))' " +
                built("fake_figures/libcuda.so.1"));
}

TEST(FaultDetails, AskPyTorchHowMuchOfItsPoolIsInUse) {
  const recorded result = run_out_in_python(R"({"allocated_bytes": {"all": {"current": 16}}})");
  EXPECT_EQ(values_of(result.runs.at(0), detail_kind::pool_used_bytes), values{16});
  EXPECT_EQ(values_of(result.runs[0], detail_kind::pool_reserved_bytes), values{});
}

TEST(FaultDetails, LeaveTheScriptAloneIfPyTorchCannotAnswer) {
  for (const char* answer : {"1 / 0", "None", R"({"allocated_bytes": {"all": {"current": ""}}})"}) {
    const recorded result = run_out_in_python(answer);
    EXPECT_EQ(result.output, "499500\n");
    EXPECT_EQ(values_of(result.runs.at(0), detail_kind::pool_used_bytes), values{});
  }
}

// Python leaves the question open while its main thread waits, and a child inherits it.
TEST(FaultDetails, AskNothingOfPyTorchInAForkedChild) {
  const recorded result = record(
      options_for_forks() + built("recorded-python") +
      " -c '"
      "import ctypes, os, sys, threading, time, types\n"
      "stats = lambda device: os.getpid() == parent or os._exit(5)\n"
      "sys.modules[\"torch._C\"] = types.SimpleNamespace(_cuda_memoryStats=stats)\n"
      "parent, main = os.getpid(), threading.get_ident()\n"
      "def serve():\n"
      "  while sys._current_frames()[main].f_code.co_name != \"wait_for\": time.sleep(0.001)\n"
      "  ctypes.CDLL(sys.argv[1]).fake_run_out_of_memory()\n"
      "  if os.fork() == 0: time.sleep(0), sum(n for n in range(1000)), os._exit(0)\n"
      "  print(os.wait()[1], flush=True), done.release()\n"
      "def wait_for(lock): lock.acquire()\n"
      "done = threading.Lock()\n"
      "done.acquire(), threading.Thread(target=serve).start(), wait_for(done)' " +
      built("fake_figures/libcuda.so.1"));
  EXPECT_EQ(result.output, "0\n");
}

TEST(FaultDetails, NeverWaitForALibrarysConstructor) {
  const recorded result = record("-- " + built("fake_faulty_program") + " loads-library");
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(values_of(result.runs.at(0), detail_kind::free_bytes), values{1 << 30});
}

TEST(FaultDetails, NameARefusedKernelOnlyIfItsNameCanBeRead) {
  for (const auto& [behaviour, name] : {std::pair{"refused-kernel", "assign"}, {"no-kernel", ""}}) {
    const recorded result = record("-- " + built("fake_faulty_program") + ' ' + behaviour);
    EXPECT_EQ(result.status, 0);
    const trace::run& run = result.runs.at(0);
    EXPECT_EQ(run.strings[static_cast<trace::string_id>(run.calls.at(0).operand)], name);
  }
}

TEST(FaultDetails, GiveAFailedLaunchItsShapeAndTheCheckThatReportedIt) {
  const auto runs = record_fault("large-block");
  const trace::run& run = runs.at(0);
  EXPECT_EQ(values_of(run, detail_kind::grid), (values{3, 2, 1}));
  EXPECT_EQ(values_of(run, detail_kind::block), (values{4096, 1, 1}));
  EXPECT_EQ(values_of(run, detail_kind::kernel_thread_limit), values{1024});
  ASSERT_EQ(run.calls.size(), 2U);
  EXPECT_EQ(run.strings[run.calls[1].name], "cudaGetLastError");
}

TEST(FaultDetails, GiveALargeStackOnce) {
  const auto runs = record_fault("large-stack");
  const trace::run& run = runs.at(0);
  EXPECT_EQ(values_of(run, detail_kind::local_bytes), values{32 << 10});
  EXPECT_EQ(values_of(run, detail_kind::resident_threads), values{132ULL * 2048});
}

TEST(FaultDetails, PointFromADeadStreamToItsDestruction) {
  const auto runs = record_fault("destroyed-stream");
  const trace::run& run = runs.at(0);
  EXPECT_EQ(values_of(run, detail_kind::stream_destroyed),
            values{static_cast<std::uint64_t>(run.calls.at(1).begin)});
}

TEST(FaultDetails, MakeARunOfAForkedChildThatFails) {
  const std::vector<trace::run> runs = record_fault("child-fails");
  ASSERT_EQ(runs.size(), 2U);
  const trace::run& child = runs[runs[0].process.parent_pid == runs[1].process.pid ? 0 : 1];
  EXPECT_EQ(child.calls.at(0).status, 3);
  EXPECT_TRUE(child.complete);
  EXPECT_TRUE(has_frame(child, detail_kind::parent_first_call, "cudaGetDeviceCount"));
}

TEST(FaultDetails, TouchNoFileOfAForkedChild) {
  const recorded result =
      record(options_for_forks() + built("fake_faulty_program") + " child-reuses-descriptors");
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.runs.size(), 2U);
}

TEST(FaultDetails, WatchTheMostFrequentQueriesInAChildAlone) {
  std::string names;
  for (const trace::run& run : record_fault("child-asks")) {
    for (const trace::call& call : run.calls)
      names.append(call.status != 0 ? run.strings[call.name] : "");
  }
  EXPECT_EQ(names, "cudaGetDevice");
}

TEST(FaultDetails, PassOverAChildWhoseCleanUpFailsInExit) {
  EXPECT_EQ(record_fault("child-exits").size(), 1U);
}

TEST(FaultDetails, TellExitBeforeAnyHandlerFromTheEndOfAThread) {
  EXPECT_TRUE(has_frame(record_fault("thread-exits").at(0), detail_kind::exit_began, "give_up"));
  EXPECT_EQ(values_of(record_fault("thread-ends").at(0), detail_kind::exit_began), values{});
}

}  // namespace
}  // namespace sluice::test
