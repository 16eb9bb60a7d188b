// The rules on threads that wait.
#include <gmock/gmock.h>

#include "analysis/story.hpp"
#include "trace/api.hpp"

namespace sluice::test {
namespace {

using trace::copy_direction;
using trace::memory_kind;

TEST(HiddenSync, FindsAFreeThatWaitedAndTheThreadItHeldUp) {
  story s;
  s.kernel(14, 0, 0.01, 200);
  s.line(88).call("cudaFree", 1, 200.3);
  s.thread(2).line(50).call("cudaMalloc", 80, 200.4);
  EXPECT_EQ(s.warnings(), "hidden-sync:88");
  EXPECT_NEAR(*s.worst().seconds, 0.199, 1e-6);
  EXPECT_TRUE(s.reads_as_expected());
}

TEST(HiddenSync, CountsOnlyTheWaitOfAFreeThatIsAlsoSlow) {
  story s;
  s.kernel(14, 0, 0.01, 100);
  s.call("cudaFreeHost", 1, 400);
  EXPECT_NEAR(*s.worst().seconds, 0.099, 1e-6);
}

TEST(HiddenSync, FindsAnyCallThatReturnedWithTheDrain) {
  story s;
  s.kernel(14, 0, 0.01, 100);
  s.line(7).call("cudaDeviceSetLimit", 1, 100.5);
  EXPECT_EQ(s.warnings(), "hidden-sync:7");
}

TEST(HiddenSync, DoesNotSendACopyToStartUpNorCallKernelsTheLimit) {
  story s;
  s.kernel(14, 0, 0.01, 100);
  s.thread(2).line(7).call("cudaMemcpyAsync", 1, 100.2, 15);
  s.copies(copy_direction::to_host, memory_kind::pageable, 4096, 100.1, 100.15);
  s.thread(3).line(9).call("cudaMalloc", 2, 100.3);
  EXPECT_THAT(s.worst("hidden-sync").fix, ::testing::HasSubstr("pinned memory"));
  EXPECT_THAT(verdict_of(s.account()), ::testing::EndsWith("might otherwise run meanwhile."));
}

TEST(HiddenSync, PassesSlowCallsThatDidNotWait) {
  story s;
  s.call("cudaFree", 0, 100);  // On an idle GPU.
  s.kernel(14, 200, 200.01, 250);
  s.call("cudaHostAlloc", 201, 700);  // The kernel ended by chance.
  s.kernel(14, 800, 800.01, 1000);
  s.call("cudaFreeHost", 801, 900);  // The kernel went on.
  EXPECT_EQ(s.warnings(), "");
}

TEST(HiddenSync, PassesWorkOfAnotherContext) {
  story s;
  s.kernel(14, 0, 0.01, 100).context = 2;
  s.call("cudaFree", 1, 100.2);
  EXPECT_EQ(s.warnings(), "");
}

TEST(Severity, IsANoteUnder25MillisecondsOrOnePercentOfTheSpan) {
  for (const auto& [wait, span, level] : {std::tuple{24.0, 30.0, analysis::severity::note},
                                          {26.0, 30.0, analysis::severity::warning},
                                          {26.0, 3000.0, analysis::severity::note}}) {
    story s;
    s.kernel(14, 0, 0.01, 1 + wait);
    s.call("cudaFree", 1, 1.1 + wait);
    s.kernel(14, span - 1, span - 0.99, span);
    EXPECT_EQ(s.worst("hidden-sync").level, level) << wait << " of " << span;
  }
}

TEST(WideSync, FindsADeviceWaitThatOutlastedTheCallersWork) {
  story s;
  s.thread(2).kernel(14, 0, 0.01, 300);
  s.thread(1).kernel(15, 10, 10.01, 20);
  s.line(9).wait("cudaDeviceSynchronize", 11, 300.1, trace::no_stream, 1);
  EXPECT_EQ(s.warnings(), "wide-sync:9");  // And not spin-wait as well.
  EXPECT_NEAR(*s.worst().seconds, 0.28, 1e-6);
  EXPECT_TRUE(s.reads_as_expected());
}

TEST(WideSync, PassesAWaitForOwnStreamsOrForJoinedWorkers) {
  story s;
  s.kernel(14, 0, 0.01, 300);
  s.kernel(15, 10, 10.01, 20);
  s.call("cudaDeviceSynchronize", 11, 300.1);
  s.thread(2).kernel(16, 400, 400.01, 600);
  s.thread(1).call("cudaDeviceSynchronize", 401, 600.1);
  // As with PyTorch's backward pass, another thread adds to the caller's stream.
  s.kernel(14, 700, 700.01, 710);
  s.thread(2).kernel(14, 701, 710.01, 900);
  s.thread(1).call("cudaDeviceSynchronize", 702, 900.1);
  EXPECT_EQ(s.warnings(), "");
}

void set_flags(story& s, std::uint64_t flags) {
  s.call("cudaSetDeviceFlags", 0, 0).operand = flags;
}

story spinning() {
  story s;
  for (const double start : {0, 101, 202}) {
    s.line(3).kernel(14, start, start + 0.01, start + 100);
    s.line(4).wait("cudaStreamSynchronize", start + 0.01, start + 100.01, 14, 1);
  }
  return s;
}

TEST(SpinWait, FindsWaitsThatBurnACoreWhichTheProgramWants) {
  story s = spinning();
  set_flags(s, 2);  // cudaDeviceScheduleYield
  EXPECT_EQ(s.warnings(), "spin-wait:4");
  EXPECT_EQ(s.worst().count, 3U);
  EXPECT_TRUE(s.reads_as_expected());

  story crowded = spinning();
  crowded.run.core_wait = at_ms(400);
  EXPECT_EQ(crowded.warnings(), "spin-wait:4");
}

TEST(SpinWait, IsANoteWhereNothingWantsTheCore) {
  story s = spinning();
  EXPECT_EQ(s.worst("spin-wait").level, analysis::severity::note);
  set_flags(s, 1);  // cudaDeviceScheduleSpin
  EXPECT_EQ(s.warnings(), "");
}

TEST(SpinWait, TakesNoGraphForAFullQueue) {
  story s;
  set_flags(s, 4);
  for (int replay = 0; replay < 100; ++replay) {
    const double start = replay * 3;
    s.wait("cudaGraphLaunch", start, start + 0.5, 14, 1);
    for (int node = 0; node < 600; ++node) {
      const double begin = start + 0.4 + node * 0.004;
      s.copies(copy_direction::within_device, memory_kind::device, 1, begin, begin + 0.003).kind =
          trace::work_kind::kernel;
    }
    s.wait("cudaStreamSynchronize", start + 0.5, start + 2.9, 14, 0.1);
  }
  EXPECT_EQ(s.warnings(), "");
}

TEST(SpinWait, PassesWaitsThatMostlySleep) {
  story s;
  s.kernel(14, 0, 0.01, 1000);
  s.wait("cudaStreamSynchronize", 1, 1000.1, 14, 0.4);
  EXPECT_EQ(s.warnings(), "");
}

TEST(SpinWait, FindsAQueryLoopUnlessItMostlySleeps) {
  for (const double pause : {0.1, 2.0}) {
    story s;
    for (int burst = 0; burst < 50; ++burst) {
      trace::call& queries =
          s.wait("cudaStreamQuery", burst * (1 + pause), burst * (1 + pause) + 1, 14, 1);
      queries.operand = 500;
      queries.status = trace::status_not_ready;
    }
    EXPECT_EQ(s.warnings(), pause < 1 ? "spin-wait:1" : "");
  }
}

TEST(SpinWait, FindsLaunchesOnAFullQueue) {
  story s;
  set_flags(s, 4);  // cudaDeviceScheduleBlockingSync
  for (int i = 0; i < 1500; ++i) {
    const bool is_full = i >= 1000;
    const double launched = is_full ? 5 + (i - 1000) * 0.1 : i * 0.005;
    s.kernel(14, launched, 5 + i * 0.1, 5.099 + i * 0.1);
    if (!is_full) continue;
    s.last_call().end = at_ms(launched + 0.099);
    s.last_call().cpu_us = 99;
  }
  EXPECT_EQ(s.warnings(), "spin-wait:1");
  EXPECT_EQ(s.worst().count, 500U);
}

TEST(PageableCopy, FindsAHeldThreadAndComparesTheRates) {
  story s;
  s.async_copy(14, copy_direction::to_device, 512 * mib, 0, 0.01, 10);
  s.line(13).wait("cudaMemcpyAsync", 20, 220, 14, 1);
  s.copies(copy_direction::to_device, memory_kind::pageable, 1024 * mib, 20.4, 220.1);
  EXPECT_EQ(s.warnings(), "pageable-copy:13");
  EXPECT_EQ(s.worst().bytes, 1024 * mib);
  EXPECT_TRUE(s.reads_as_expected());
}

TEST(PageableCopy, CountsTheWaitForItsStreamOnlyIfItWasNotMeantToBlock) {
  const auto warnings = [](std::string_view name, bool waits_on_the_same_line) {
    story s;
    s.kernel(14, 0, 0.01, 100);
    s.line(5).call(name, 1, 100.05, 14);
    s.copies(copy_direction::to_host, memory_kind::pageable, 4, 100.01, 100.02);
    if (waits_on_the_same_line) s.call("cudaStreamSynchronize", 100.1, 100.11, 14);
    s.line(6).kernel(15, 100.2, 100.21, 200);
    return s.warnings();
  };
  EXPECT_EQ(warnings("cudaMemcpyAsync", false), "pageable-copy:5");
  EXPECT_EQ(warnings("cudaMemcpyAsync", true), "");
  EXPECT_EQ(warnings("cudaMemcpy", false), "");
}

TEST(PageableCopy, IsOnlyANoteWhereTheThreadWouldHaveWaitedAnyway) {
  const auto download = [](bool has_more_to_launch) {
    story s;
    s.line(4).kernel(14, 0, 0.01, 100);
    s.line(5).call("cudaMemcpyAsync", 0.02, 100.2, 14);
    s.copies(copy_direction::to_host, memory_kind::pageable, mib, 100.01, 100.1);
    if (has_more_to_launch) s.line(6).kernel(15, 100.21, 100.22, 200);
    s.line(7).wait("cudaDeviceSynchronize", 100.3, has_more_to_launch ? 200.1 : 100.31,
                   trace::no_stream, 0);
    return s.worst("pageable-copy").level;
  };
  EXPECT_EQ(download(true), analysis::severity::warning);
  EXPECT_EQ(download(false), analysis::severity::note);
}

TEST(PageableCopy, SaysForHowLongABlockingCopyReallyHeldItsThread) {
  story s;
  s.kernel(14, 0, 0.01, 75);
  s.line(5).call("cudaMemcpy", 1, 101, 14);
  s.copies(copy_direction::to_host, memory_kind::pageable, 128 * mib, 75.01, 100.9);
  EXPECT_TRUE(s.worst().message.starts_with("cudaMemcpy held its thread for 100 ms"));
  EXPECT_TRUE(s.worst().why.starts_with("74.0 ms of that was the wait for earlier work"));
  EXPECT_NEAR(*s.worst().seconds, 0.026, 1e-6);
}

TEST(PageableCopy, KeepsTheDirectionsOfOneLineApart) {
  story s;
  s.call("cudaMemcpy", 0, 100, 14);
  s.copies(copy_direction::to_device, memory_kind::pageable, 512 * mib, 0.1, 100);
  s.call("cudaMemcpy", 101, 300, 14);
  s.copies(copy_direction::to_host, memory_kind::pageable, 256 * mib, 101.1, 300);
  EXPECT_EQ(s.warnings(), "pageable-copy:1 pageable-copy:1");
  EXPECT_EQ(s.worst().bytes, 256 * mib);
}

TEST(PageableCopy, GivesNoRateForSmallCopies) {
  story s;
  s.kernel(14, 0, 0.01, 100);
  s.line(5).call("cudaMemcpyAsync", 1, 120, 14);
  s.copies(copy_direction::to_host, memory_kind::pageable, 4096, 100, 100.01);
  EXPECT_EQ(s.worst().why,
            "99.0 ms of that went on waiting for earlier work in the stream, which a copy with "
            "pinned memory does not do. For the rest, with 4.00 KiB a call, the calls cost more "
            "than the bytes");
}

TEST(PageableCopy, PassesPinnedCopiesAndTinyOnes) {
  story s;
  s.call("cudaMemcpy", 0, 100, legacy);
  s.copies(copy_direction::to_device, memory_kind::pinned, 4096 * mib, 0.01, 99.9);
  for (int step = 0; step < 5000; ++step) {
    const double start = 200 + step * 0.05;
    s.kernel(legacy, start, start + 0.005, start + 0.008);
    s.call("cudaMemcpy", start + 0.01, start + 0.03, legacy);
    s.copies(copy_direction::to_host, memory_kind::pageable, 4, start + 0.015, start + 0.017);
  }
  EXPECT_EQ(s.warnings(), "");
}

story copy_within_the_host(copy_direction stated) {
  story s;
  s.line(11).wait("cudaMemcpyAsync", 0, 90, legacy, 1);
  s.copies(copy_direction::within_host, memory_kind::pageable, 512 * mib, 0.02, 89.9);
  s.last_call().direction = stated;
  return s;
}

TEST(HostToHostCopy, FindsAnUploadThatNeverLeftTheHost) {
  story s = copy_within_the_host(copy_direction::to_device);
  EXPECT_EQ(s.warnings(), "host-to-host-copy:11");
  EXPECT_TRUE(s.reads_as_expected());
}

TEST(HostToHostCopy, PassesOneThatSaysSo) {
  EXPECT_EQ(copy_within_the_host(copy_direction::within_host).warnings(), "");
}

story stopped_at(double stop) {
  story s;
  s.run.process.stopped_at = at_ms(stop);
  s.run.process.signal = 15;
  return s;
}

TEST(Hang, NamesTheCallAndTheWorkThatNeverEnded) {
  story s = stopped_at(5000);
  s.line(10).kernel(14, 100, 0, 0);
  s.run.works.clear();
  s.line(11).call("cudaStreamSynchronize", 101, 5001, 14).unfinished = true;
  EXPECT_EQ(s.warnings(), "hang:11");
  EXPECT_TRUE(s.reads_as_expected());
}

TEST(Hang, FindsAThreadThatPollsOrWaitsOutsideCuda) {
  for (const bool polls : {true, false}) {
    story s = stopped_at(5000);
    s.line(10).call("cudaLaunchKernel", 100, 100.01, 14);
    s.line(11);
    for (int time = 200; polls && time < 5000; time += 100) {
      s.call("cudaStreamQuery", time, time + 0.01, 14).status = trace::status_not_ready;
    }
    EXPECT_EQ(s.warnings(), polls ? "hang:11" : "hang:10");
  }
}

TEST(Hang, PassesALongWaitWithProgressAndAnIdleServer) {
  story busy = stopped_at(5000);
  for (int i = 0; i < 9; ++i) busy.kernel(14, i, 10 + i * 500, 509 + i * 500);
  busy.call("cudaStreamSynchronize", 10, 5001, 14).unfinished = true;
  EXPECT_EQ(busy.warnings(), "");

  story idle = stopped_at(5000);
  idle.kernel(14, 0, 0.01, 10);
  EXPECT_EQ(idle.warnings(), "");
}

}  // namespace
}  // namespace sluice::test
