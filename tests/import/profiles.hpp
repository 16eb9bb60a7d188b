// What the tests of the importers share.
#pragma once

#include <gtest/gtest.h>

#include <fstream>
#include <sstream>
#include <string>

#include "import/profile.hpp"

namespace sluice::import::testing {

inline std::string contents(const std::filesystem::path& file) {
  std::ostringstream bytes;
  bytes << std::ifstream(file, std::ios::binary).rdbuf();
  return bytes.str();
}

inline std::string sample(const std::string& name) {
  return contents(SLUICE_SAMPLE_PROFILES "/" + name);
}

inline std::vector<trace::run> runs_in(const std::string& bytes,
                                       const std::filesystem::path& file = {}) {
  return read_profile(gunzipped(stream_of_memory(bytes)), file);
}

inline trace::run only_run_in(const std::string& bytes) {
  std::vector<trace::run> runs = runs_in(bytes);
  EXPECT_EQ(runs.size(), 1U);
  return std::move(runs.at(0));
}

/// Whether reading `bytes` fails with a message that holds `cause`.
inline ::testing::AssertionResult is_refused(const std::string& bytes, std::string_view cause,
                                             const std::filesystem::path& file = {}) {
  try {
    runs_in(bytes, file);
  } catch (const input_error& error) {
    const bool named = std::string_view(error.what()).find(cause) != std::string_view::npos;
    return ::testing::AssertionResult(named) << "the message is: " << error.what();
  }
  return ::testing::AssertionFailure() << "it was read";
}

inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

inline bool has_gap(const trace::run& run, std::string_view part) {
  for (const std::string& gap : run.gaps) {
    if (gap.find(part) != std::string::npos) return true;
  }
  return false;
}

}  // namespace sluice::import::testing
