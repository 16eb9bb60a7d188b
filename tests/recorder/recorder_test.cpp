// The real recorder, on the stand-in for CUPTI.
#include <set>

#include "analysis/timeline/sites.hpp"
#include "recorder/recorded.hpp"
#include "support/fork_at_rest.hpp"

namespace sluice::test {
namespace {

using trace::call_kind;

recorded record_fake(const std::string& behaviour) {
  return record("-- " + built("fake_program") + ' ' + behaviour);
}

TEST(Recorder, KeepsOneRecordForEachOutermostCallWithItsArguments) {
  const recorded result = record_fake("one-of-each");
  const trace::run& run = result.runs.at(0);
  std::string names;
  for (const trace::call& call : run.calls) names.append(run.strings[call.name]) += ' ';
  ASSERT_EQ(names,
            "cuStreamCreate cudaMalloc cuMemcpyHtoDAsync cudaMemcpy cudaLaunchKernel cudaFree ");

  EXPECT_EQ(run.streams.at(run.calls[0].stream).kind, trace::stream_kind::non_blocking);
  EXPECT_EQ(run.calls[1].address, 0x1000U);
  EXPECT_EQ(run.calls[1].bytes, 4096U);
  EXPECT_EQ(run.calls[2].operand, 0x9000U);
  EXPECT_EQ(run.calls[2].direction, trace::copy_direction::to_device);
  EXPECT_EQ(run.streams.at(run.calls[2].stream).kind, trace::stream_kind::per_thread);
  EXPECT_EQ(run.calls[3].direction, trace::copy_direction::within_host);
  EXPECT_EQ(run.streams.at(run.calls[3].stream).kind, trace::stream_kind::legacy);
  EXPECT_EQ(run.works.at(0).correlation, run.calls[4].correlation);
  EXPECT_EQ(run.strings[run.works[0].name], "assign(int)");
  EXPECT_EQ(run.works[0].blocks, 6U);
  EXPECT_NE(run.calls[5].cpu_us, trace::unknown_cpu);
}

TEST(Recorder, GivesTheLineInAnInlinedFunctionAndItsCaller) {
  const recorded result = record_fake("one-of-each");
  const trace::run& run = result.runs.at(0);
  const auto path = analysis::site_finder{run}.path_of(run.calls.back().stack);
  EXPECT_EQ(path.at(0).function, "finish_job");
  EXPECT_EQ(std::to_string(path[0].line) + '\n', result.output);
  EXPECT_TRUE(path[0].file.ends_with("/fake/program.cpp"));
  EXPECT_EQ(path.at(1).function, "one_of_each");
}

TEST(Recorder, CallsAnInlinedGenericLambdaALambda) {
  const recorded result = record_fake("generic-lambda");
  const trace::run& run = result.runs.at(0);
  const auto path = analysis::site_finder{run}.path_of(run.calls.at(0).stack);
  EXPECT_TRUE(path.at(0).function.starts_with("lambda")) << path[0].function;
  EXPECT_EQ(path.at(1).function, "wait_in_a_generic_lambda");
}

TEST(Recorder, FindsTheLineOfATailCall) {
#ifdef __clang__
  GTEST_SKIP() << "clang gives a tail call no return address";
#endif
  const recorded result = record_fake("tail-call");
  const trace::run& run = result.runs.at(0);
  const auto path = analysis::site_finder{run}.path_of(run.calls.at(0).stack);
  EXPECT_EQ(analysis::site_text(path.at(0)), "end_in_a_free, tail_call.cpp:4");
}

TEST(Recorder, TellsTheLinesOfAHotLoopApart) {
  const recorded result = record_fake("three-lines");
  std::vector<trace::stack_id> stacks;
  for (const trace::call& call : result.runs.at(0).calls) {
    if (call.kind == trace::call_kind::launch) stacks.push_back(call.stack);
  }
  ASSERT_EQ(stacks.size(), 3000U);
  for (std::size_t i = 3; i < stacks.size(); ++i) {
    ASSERT_EQ(stacks[i], stacks[i - 3]) << i;
    ASSERT_NE(stacks[i], stacks[i - 1]) << i;
  }
}

TEST(Recorder, KnowsAsMuchOfARepeatedLaunchAsOfTheFirst) {
  const recorded result = record_fake("launch-again");
  const trace::run& run = result.runs.at(0);
  const std::array<std::string, 5> round{"first other 0", "second legacy 0", "first legacy 1",
                                         "second other 9", "second other 0"};
  ASSERT_EQ(run.calls.size(), 100U);
  for (std::size_t i = 0; i < run.calls.size(); ++i) {
    const trace::call& call = run.calls[i];
    const bool is_legacy = run.streams.at(call.stream).kind == trace::stream_kind::legacy;
    EXPECT_EQ(std::string{run.strings[static_cast<trace::string_id>(call.operand)]} +
                  (is_legacy ? " legacy " : " other ") + std::to_string(call.status),
              round.at(i % round.size()))
        << i;
    EXPECT_EQ(run.strings[call.name], "cudaLaunchKernel");
    EXPECT_GT(call.end, call.begin);
    EXPECT_TRUE(i == 0 || call.correlation > run.calls[i - 1].correlation);
  }
}

TEST(Recorder, FoldsALoopOfQueries) {
  const recorded result = record_fake("poll");
  std::uint64_t queries = 0;
  for (const trace::call& call : result.runs.at(0).calls) queries += call.repeats();
  EXPECT_EQ(queries, 100'000U);
  EXPECT_LT(result.runs[0].calls.size(), 50'000U);
  EXPECT_EQ(result.runs[0].calls.back().status, 0);
}

TEST(Recorder, LosesNothingOfManyShortLivedThreads) {
  const recorded result = record_fake("threads");
  std::set<std::uint32_t> correlations;
  for (const trace::call& call : result.runs.at(0).calls) correlations.insert(call.correlation);
  EXPECT_EQ(correlations.size(), 200U * 101);
  EXPECT_EQ(result.runs[0].works.size(), 200U * 100);
}

TEST(Recorder, HasEveryCallOnDiskAfterACrashOrKill) {
  for (const auto& [behaviour, status] : {std::pair{"segfault", 139}, {"kill", 137}}) {
    const recorded result = record_fake(behaviour);
    EXPECT_EQ(result.status, status);
    EXPECT_EQ(result.runs.at(0).calls.size(), 1001U);
    EXPECT_FALSE(result.runs[0].complete);
  }
}

TEST(Recorder, IsSilentInAForkedChild) {
  const recorded result = record(options_for_forks() + built("fake_program") + " fork");
  const trace::run& run = result.runs.at(0);
  ASSERT_EQ(run.calls.size(), 3U);
  EXPECT_EQ(run.strings[run.calls[1].name], "fork");
  EXPECT_EQ(run.calls[2].address, 0x3000U);
  EXPECT_TRUE(run.complete);
}

TEST(Recorder, IsAGuest) {
  EXPECT_EQ(record_fake("errno").status, EDOM);
  EXPECT_EQ(record_fake("signal").status, 0);
  const recorded result = record_fake("close-files");
  EXPECT_EQ(result.output, "");
  EXPECT_EQ(result.runs.at(0).calls.size(), 10'001U);
}

}  // namespace
}  // namespace sluice::test
