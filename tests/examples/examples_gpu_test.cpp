// The examples check their own results, so their exit status tells.

#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <vector>

#include "sluice/device_info.hpp"

namespace {

class examples_on_gpu : public ::testing::Test {
 protected:
  void SetUp() override {
    if (sluice::device_count(sluice::back_end::cuda) == 0) GTEST_SKIP() << "needs a GPU";
  }

  static std::string built(const char* path) {
    return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / path;
  }

  static int status_of(std::vector<std::string> command) {
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (std::string& each : command) arguments.push_back(each.data());
    arguments.push_back(nullptr);
    pid_t child = 0;
    int status = -1;
    if (posix_spawn(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0) {
      waitpid(child, &status, 0);
    }
    return status;
  }

  static std::vector<std::vector<std::string>> examples() {
    return {{built("examples/kmeans")},
            {built("examples/server_with_sluice")},
            {built("examples/pipeline_with_sluice")}};
  }
};

TEST_F(examples_on_gpu, file_sums_agrees_with_zlib) {
  EXPECT_EQ(
      status_of({built("tools/check-file-sums"), built("examples/file_sums"), "/usr/include"}), 0);
}

TEST_F(examples_on_gpu, are_right) {
  for (const auto& command : examples()) EXPECT_EQ(status_of(command), 0) << command[0];
}

TEST_F(examples_on_gpu, the_inference_server_gives_each_client_its_own_scores) {
  const std::string server = built("examples/inference_server");
  if (!std::filesystem::exists(server)) GTEST_SKIP() << "needs cuBLAS";
  EXPECT_EQ(status_of({server}), 0);
}

TEST_F(examples_on_gpu, get_no_warning_from_the_doctor) {
  if (!std::filesystem::exists(built("bin/sluice"))) GTEST_SKIP() << "the doctor was not built";
  auto commands = examples();
  commands.push_back({built("examples/file_sums"), built("examples")});
  for (auto command : commands) {
    command.insert(command.begin(), {built("bin/sluice"), "doctor", "--fail-on", "warning", "--"});
    EXPECT_EQ(status_of(command), 0) << command[5];
  }
}

}  // namespace
