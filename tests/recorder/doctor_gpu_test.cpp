// The doctor on real programs. Each prints the warnings that it should get, as "RULE LINE", with
// line 0 for a rule that may warn anywhere.
#include <set>

#include "analysis/diagnosis.hpp"
#include "analysis/rule.hpp"
#include "recorder/recorded.hpp"

namespace sluice::test {
namespace {

constexpr int cannot_run = 77;

class DoctorOnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (scenarios_.status == cannot_run) GTEST_SKIP() << "there is no GPU";
  }

  static void expect_what_it_printed(const recorded& result) {
    using mark = std::pair<std::string, std::uint32_t>;
    std::set<mark> expected, found;
    std::istringstream lines{result.output};
    for (mark next; lines >> next.first >> next.second;) expected.insert(next);
    const analysis::diagnosis diagnosis = analysis::diagnose(result.runs);
    for (const analysis::finding& finding : diagnosis.findings) {
      const mark warned{finding.rule, finding.where ? finding.where->line : 0};
      if (finding.level != analysis::severity::warning) continue;
      // These programs do little but show one fault, so their GPU is idle for all sorts of reasons.
      if (analysis::find_rule(finding.rule)->judges_idle_time) continue;
      if (expected.contains(warned) || !expected.contains({finding.rule, 0})) found.insert(warned);
    }
    std::erase_if(expected, [](const mark& next) { return next.second == 0; });
    std::string said;
    for (const analysis::finding& finding : diagnosis.findings) said += finding.message + '\n';
    EXPECT_EQ(found, expected) << "with the notes, it says:\n" << said;
    ASSERT_EQ(result.runs.size(), 1U);
    EXPECT_TRUE(diagnosis.complete || result.status != 0);
  }

  static void judge_script(const std::string& name) {
    const recorded result = record("-- python3 " + built(name));
    if (result.status == cannot_run)
      GTEST_SKIP() << "Python lacks the package that " << name << " needs";
    EXPECT_EQ(result.status, 0);
    expect_what_it_printed(result);
  }

  const shell_result scenarios_ = shell(built("doctor_scenarios"));
};

TEST_F(DoctorOnGpu, GivesEachScenarioItsWarningsAndNoOthers) {
  std::istringstream names{scenarios_.output};
  int count = 0;
  for (std::string name; names >> name; ++count) {
    SCOPED_TRACE(name);
    std::string arguments = name.starts_with("stuck") ? "--duration 3.5 -- " : "-- ";
    expect_what_it_printed(
        record(arguments.append(built("doctor_scenarios")).append(" ").append(name)));
  }
  EXPECT_GT(count, 0);
}

TEST_F(DoctorOnGpu, NamesLinesOfAPyTorchLoop) { judge_script("train.py"); }

TEST_F(DoctorOnGpu, NamesLinesOfACuPyScript) { judge_script("filter.py"); }

TEST_F(DoctorOnGpu, PsFindsTheChildBehindADeadPid) {
  const std::string output =
      shell(built("doctor_scenarios") + " child_outlives_parent; " + built("../bin/sluice") + " ps")
          .output;
  EXPECT_NE(output.find("doctor_scenarios child_outlives_parent"), std::string::npos) << output;
  EXPECT_NE(output.find("free   kill "), std::string::npos) << output;
}

}  // namespace
}  // namespace sluice::test
