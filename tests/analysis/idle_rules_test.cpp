// The rules on why the GPU is idle, and the gains that they predict.
#include "analysis/compare/comparison.hpp"
#include "analysis/story.hpp"
#include "analysis/timeline/sites.hpp"
#include "report/changes.hpp"
#include "report/terminal.hpp"

namespace sluice::test {
namespace {

using ::testing::IsSubstring;
using trace::copy_direction;
using trace::memory_kind;

// Each step has the host on line 7 for `host` ms, and then a kernel of 10 ms from line 9.
story fed_by_the_host(double host, bool is_sampled) {
  story s;
  for (int step = 0; step < 20; ++step) {
    const double launched = (step + 1) * host;
    const double begin = std::max(launched, host + step * 10) + 0.01;
    if (is_sampled) s.line(7).within("decode_frame").sample(launched - host + 0.01, launched, true);
    s.line(9).kernel(14, launched, begin, begin + 9.99);
  }
  return s;
}

TEST(HostBound, NamesTheSampledLineAndPredictsTheGain) {
  story s = fed_by_the_host(40, true);
  EXPECT_EQ(s.all_warnings(), "host-bound:7");
  EXPECT_NEAR(*s.worst().gain, 0.75, 0.01);
  EXPECT_TRUE(s.reads_as_expected());
}

TEST(HostBound, NamesTheNextCallWithoutSamples) {
  story s = fed_by_the_host(40, false);
  EXPECT_EQ(s.all_warnings(), "host-bound:9");
  EXPECT_PRED_FORMAT2(IsSubstring, "not sampled", s.diagnose().not_observed.back());
}

TEST(HostBound, BlamesTheUsersThreadWhenAFrameworksThreadUploads) {
  story s;
  s.run.stacks.push_back(
      {{.module = s.run.strings.intern("/envs/torch/site-packages/jax_plugins/xla.so")}});
  const auto worker = static_cast<trace::stack_id>(s.run.stacks.size() - 1);
  for (int step = 1; step <= 20; ++step) {
    s.thread(1).line(7).sample(step * 10 - 9.8, step * 10, true);
    s.thread(2 + step % 2)
        .async_copy(15, copy_direction::to_device, mib, step * 10, step * 10 + 0.01,
                    step * 10 + 0.05)
        .stack = worker;
    s.thread(1).line(9).kernel(14, step * 10 + 0.1, step * 10 + 0.11, step * 10 + 2.1);
  }
  EXPECT_EQ(s.all_warnings(), "host-bound:7");
  EXPECT_NEAR(*s.worst().gain, 0.8, 0.02);
  EXPECT_EQ(analysis::site_finder{s.run}.dialect_of(worker), analysis::dialect::jax);
}

TEST(HostBound, CountsALinesTimeOnceHoweverManyThreadsIdleMeanwhile) {
  for (const int idle_threads : {1, 2, 8}) {
    story s;
    s.run.process.pid = 1;
    s.thread(1).line(3).call("cudaMalloc", 0, 0.01);
    for (int i = 0; i < idle_threads; ++i)
      s.thread(2 + i).line(5).call("cudaSetDevice", 0.02, 0.03);
    s.thread(1).line(7).sample(0.03, 2000, true);
    for (int i = 0; i < idle_threads; ++i) s.thread(2 + i).line(11).call("cudaMalloc", 2000, 2001);
    s.thread(1).line(9).kernel(14, 2000.5, 2002, 2100);
    const analysis::finding found = s.diagnose().findings.at(0);
    EXPECT_EQ(found.rule, "host-bound");
    EXPECT_PRED_FORMAT2(IsSubstring, "spent 2.00 s on this line", found.why) << idle_threads;
  }
}

TEST(HostBound, DoesNotClaimTheCallsOfAThreadThatOnlySetsUpForItsWorkers) {
  for (const bool worker_starts_first : {false, true}) {
    story s;
    s.thread(1).line(3).call("cudaSetDevice", 0, 0.01);
    if (worker_starts_first) s.thread(2).line(8).call("cudaSetDevice", 0.02, 0.03);
    s.thread(1).line(4).call("cudaHostAlloc", 0.04, 900);
    s.thread(2).line(9).kernel(14, 900.05, 900.06, 1000);
    const auto findings = s.diagnose().findings;
    EXPECT_EQ(std::ranges::count(findings, "host-bound", &analysis::finding::rule), 0);
    EXPECT_EQ(s.account().bound_by, analysis::time_part::calls) << worker_starts_first;
  }
}

TEST(HostBound, PassesHostWorkThatKeepsAheadAndSetUp) {
  EXPECT_EQ(fed_by_the_host(9, true).all_warnings(), "");
  story set_up;
  set_up.call("cudaMalloc", 0, 1);
  set_up.kernel(14, 2000, 2000.01, 2100);
  EXPECT_EQ(set_up.all_warnings(), "");
}

TEST(HostBound, LeavesTheRecordersOwnPausesOut) {
  story s = fed_by_the_host(40, false);
  for (int step = 0; step < 20; ++step) {
    s.run.overheads.push_back({at_ms(step * 40 + 1), at_ms(step * 40 + 35), 1});
  }
  EXPECT_EQ(s.all_warnings(), "");
}

// Steps of 100 launches, one every 20 us, and a wait. With a second thread, that issues the
// last 40.
story launching(double kernel, bool has_backward_thread = false) {
  story s;
  double now = 0;
  double free = 0;
  for (int step = 0; step < 50; ++step) {
    for (int launch = 0; launch < 100; ++launch, now += 0.02) {
      const double begin = std::max(now + 0.006, free + 0.001);
      s.thread(has_backward_thread && launch >= 60 ? 2 : 1);
      s.line(launch == 0 ? 4 : 5).kernel(14, now, begin, free = begin + kernel);
    }
    s.thread(1).line(6).call("cudaStreamSynchronize", now, std::max(now, free) + 0.003, 14);
    now = std::max(now, free) + 0.01;
  }
  return s;
}

TEST(LaunchBound, FindsShortKernelsAndTheLineThatIssuesMost) {
  story s = launching(0.002);
  EXPECT_EQ(s.all_warnings(), "launch-bound:5");
  EXPECT_NEAR(*s.worst().gain, 1 - 2.4 / 20, 0.02);
  EXPECT_TRUE(s.reads_as_expected());
}

TEST(LaunchBound, FollowsAHandOverBetweenThreads) {
  story s = launching(0.002, true);
  EXPECT_EQ(s.all_warnings(), "launch-bound:5");
  EXPECT_NEAR(*s.worst().gain, 1 - 2.4 / 20, 0.02);
}

TEST(LaunchBound, PassesKernelsThatOutlastTheirLaunch) {
  EXPECT_EQ(launching(0.03).all_warnings(), "");
}

// Steps of a slow graph launch and one kernel, with the graph's work in that many pieces.
story replaying(int pieces) {
  story s;
  for (int step = 0; step < 2000; ++step) {
    const double start = step * 0.08;
    trace::work graph = s.line(5).kernel(14, start, start + 0.052, start + 0.054);
    s.last_call().kind = trace::call_kind::launch_graph;
    s.last_call().end = at_ms(start + 0.05);
    for (int piece = 1; piece < pieces; ++piece) {
      graph.begin = std::exchange(graph.end, graph.end + graph.duration());
      s.run.works.push_back(graph);
    }
    s.line(6).kernel(14, start + 0.06, start + 0.07, start + 0.071);
  }
  return s;
}

TEST(LaunchBound, DoesNotAdviseAGraphWhereOneIsReplayed) {
  EXPECT_TRUE(replaying(1).worst("launch-bound").fix.starts_with("put more work into each graph"));
}

TEST(LaunchBound, LeavesOutAGraphWhoseKernelsWereTimedOneByOne) {
  EXPECT_LT(*replaying(4).worst("launch-bound").seconds,
            *replaying(1).worst("launch-bound").seconds / 3);
}

TEST(LaunchBound, IsNotBlamedOnTheProgramWhenRecordingCausedIt) {
  story s = launching(0.012);
  EXPECT_EQ(s.all_warnings(), "launch-bound:5");
  s.run.cost_per_call = at_ms(0.009);
  EXPECT_EQ(s.all_warnings(), "");
  EXPECT_NEAR(*s.account().recorder_share, 0.33, 0.02);
}

// Steps of a kernel of 10 ms, values read from lines 12 and on, and the host's own time.
story reading(double host, int values) {
  story s;
  for (int step = 0; step < 30; ++step) {
    const double start = step * (10.2 + host);
    s.line(11).kernel(14, start, start + 0.01, start + 10);
    for (int value = 0; value < values; ++value) {
      const double done = start + 10.02 + value * 0.03;
      s.line(12 + value).call("cudaMemcpy", value == 0 ? start + 0.01 : done - 0.02, done, 14);
      s.copies(copy_direction::to_host, memory_kind::pageable, 8, done - 0.01, done - 0.008);
    }
  }
  return s;
}

TEST(SyncInLoop, FindsAValueReadInEveryStep) {
  story s = reading(5, 1);
  EXPECT_EQ(s.all_warnings(), "sync-in-loop:12");
  EXPECT_NEAR(*s.worst().gain, 5 / 15.2, 0.01);
  EXPECT_TRUE(s.reads_as_expected());
  EXPECT_EQ(s.worst("pageable-copy").fix.find("pin"), std::string::npos);
}

TEST(SyncInLoop, JoinsWaitsThatHideEachOther) {
  story s = reading(5, 2);
  EXPECT_EQ(s.all_warnings(), "sync-in-loop:12");
  EXPECT_PRED_FORMAT2(IsSubstring, "job.cu:13", s.worst().why);
}

TEST(SyncInLoop, ClaimsNoWaitWhereTheGpuHadFinished) {
  story s;
  for (int step = 0; step < 2000; ++step) {
    const double start = step * 0.06;
    s.line(11).kernel(14, start, start + 0.01, start + 0.012);
    s.line(12).call("cudaMemcpy", start + 0.02, start + 0.05, 14);
    s.copies(copy_direction::to_host, memory_kind::pageable, 8, start + 0.03, start + 0.032);
  }
  EXPECT_PRED_FORMAT2(IsSubstring, "has already run empty", s.worst("sync-in-loop").why);
}

TEST(IdleGpu, IsNotClaimedWhereRecordsWereLost) {
  for (const bool complete : {true, false}) {
    story s;
    s.line(3).call("cudaMemcpyBatchAsync", 0, 1, 14);
    s.run.complete = complete;
    const std::string text = report::to_terminal(s.diagnose(), {});
    EXPECT_EQ(text.find("was given no work") != std::string::npos, complete) << text;
  }
}

TEST(SyncInLoop, PassesAWaitAfterWhichTheHostIsQuick) {
  EXPECT_EQ(reading(0.1, 1).all_warnings(), "");
}

// Steps of an upload, a kernel and a download of 64 MiB each, and then the host's own time.
story moving(std::uint64_t source, std::uint64_t destination, double host) {
  story s;
  for (int step = 0; step < 20; ++step) {
    const double start = step * (22.1 + host);
    s.line(3).call("cudaMemcpy", start, start + 10, 14).operand = source;
    s.copies(copy_direction::to_device, memory_kind::pageable, 64 * mib, start + 0.1, start + 10);
    s.line(4).kernel(14, start + 10.01, start + 10.02, start + 12);
    s.line(5).call("cudaMemcpy", start + 10.02, start + 22, 14).address = destination;
    s.copies(copy_direction::to_host, memory_kind::pageable, 64 * mib, start + 12.01, start + 21.9);
  }
  return s;
}

bool has_round_trip(story& s) { return s.all_warnings().find("round-trip") != std::string::npos; }

TEST(RoundTrip, ComesBeforeThePinningThatItIncludes) {
  story s = moving(mib, mib, 0);
  EXPECT_EQ(s.all_warnings(), "round-trip:3 pageable-copy:5 pageable-copy:3");
  EXPECT_NEAR(*s.worst().gain, 0.9, 0.02);
  EXPECT_TRUE(s.reads_as_expected());
}

TEST(RoundTrip, TellsNewDataFromOldByItsFingerprints) {
  for (const bool is_new : {true, false}) {
    story s = moving(mib, 200 * mib, 20);
    EXPECT_FALSE(has_round_trip(s));
    for (const trace::call& call : s.run.calls) {
      if (call.operand == mib)
        s.run.fingerprints.push_back({is_new ? call.correlation : 7, call.correlation});
    }
    EXPECT_EQ(has_round_trip(s), !is_new);
  }
}

TEST(RoundTrip, PassesABufferThatTheHostHadTimeToRefill) {
  story s = moving(mib, mib, 20);
  EXPECT_FALSE(has_round_trip(s));
}

story asking(double kernel) {
  story s;
  for (int step = 0; step < 100; ++step) {
    const double begin = std::max(step * 1.02 + 1.02, 1.02 + step * kernel);
    s.line(8).call("cudaGetDeviceProperties", step * 1.02, step * 1.02 + 1);
    s.line(9).kernel(14, step * 1.02 + 1.01, begin, begin + kernel - 0.001);
  }
  return s;
}

TEST(SlowCall, FindsAQueryThatKeepsTheGpuIdle) {
  story s = asking(0.1);
  EXPECT_EQ(s.all_warnings(), "slow-call:8");
  EXPECT_NEAR(*s.worst().gain, 0.9, 0.01);
  EXPECT_TRUE(s.reads_as_expected());
}

TEST(SlowCall, PassesOneBesideABusyGpu) { EXPECT_EQ(asking(2).all_warnings(), ""); }

TEST(SlowCall, PassesOneWhoseWorkWasNotRecorded) {
  story s;
  s.kernel(14, 0, 0.01, 1);
  s.line(4).call("cudaMemcpyBatchAsync", 2, 100, 14);
  s.line(5).kernel(14, 100, 100.01, 101);
  s.run.complete = false;
  EXPECT_EQ(std::ranges::count(s.diagnose().findings, "slow-call", &analysis::finding::rule), 0);
}

TEST(SlowCall, FindsAPinThatHeldUpAnotherThread) {
  story s;
  s.kernel(14, 0, 0.01, 1);
  s.thread(2).line(20).call("cudaHostAlloc", 2, 800);
  s.thread(1).line(21).kernel(14, 3, 800.1, 801);
  s.last_call().end = at_ms(800.05);
  EXPECT_EQ(s.all_warnings(), "slow-call:20");
  EXPECT_PRED_FORMAT2(IsSubstring, "1 other thread was held up 797 ms", s.worst().why);
}

story waking(double kernel, double cpu_share) {
  story s;
  for (int step = 0; step < 500; ++step) {
    const double start = step * (kernel + 0.12);
    s.line(2).kernel(14, start, start + 0.006, start + 0.006 + kernel);
    s.line(3).wait("cudaStreamSynchronize", start + 0.005, start + kernel + 0.116, 14, cpu_share);
  }
  return s;
}

TEST(LateWake, FindsShortSleepsAndPassesLongOnes) {
  story s = waking(0.02, 0.2);
  EXPECT_EQ(s.worst().rule, "late-wake");
  EXPECT_NEAR(*s.worst().gain, 0.75, 0.01);
  EXPECT_TRUE(s.reads_as_expected());
  EXPECT_EQ(waking(20, 0.01).all_warnings(), "");
  EXPECT_EQ(waking(0.02, 1).all_warnings().find("late-wake"), std::string::npos);
}

TEST(Gain, IsNoneForACopyBesideABusyGpu) {
  story s;
  s.kernel(14, 0, 0.01, 5000);
  s.line(3).call("cudaMemcpyAsync", 1, 4000, 15);
  s.copies(copy_direction::to_device, memory_kind::pageable, 16'384 * mib, 1.1, 4000);
  EXPECT_EQ(s.all_warnings(), "");
  EXPECT_EQ(s.worst().rule, "pageable-copy");
  EXPECT_EQ(s.worst().gain, 0);
}

TEST(Gain, DoesNotLetKernelsThatFillTheGpuOverlap) {
  for (const std::uint32_t blocks : {1, 4096}) {
    story s;
    s.kernel(14, 0, 0.01, 100).blocks = blocks;
    s.line(2).call("cudaFree", 1, 100.1);
    s.kernel(15, 100.2, 100.21, 200).blocks = blocks;
    EXPECT_EQ(s.warnings(), "hidden-sync:2");
    EXPECT_NEAR(*s.worst().gain, blocks == 1 ? 0.5 : 0, 0.01);
  }
}

TEST(Compare, FailsOnANewLimitUnlessTheProgramBecameFaster) {
  const analysis::diagnosis slow = fed_by_the_host(40, true).diagnose();
  const analysis::diagnosis fast = launching(0.002).diagnose();
  const auto regresses = [](const auto& before, const auto& after) {
    return std::ranges::any_of(compare(before, after), [&](const analysis::change& one) {
      return is_regression(one, pace_of(before, after)) && one.after->warns();
    });
  };
  EXPECT_FALSE(regresses(slow, fast));
  EXPECT_TRUE(regresses(fast, slow));
  EXPECT_TRUE(report::to_terminal(compare(slow, fast), pace_of(slow, fast), true, {})
                  .starts_with("A step took 40.0 ms and now takes 2.01 ms: 19.90 times as fast."));
}

}  // namespace
}  // namespace sluice::test
