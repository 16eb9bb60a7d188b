#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "report.hpp"
#include "sluice/runtime.hpp"
#include "suites.hpp"
#include "wide_process.hpp"

namespace sluice::bench {
namespace {

constexpr int core_count = 8;

bool is_first_of_its_core(int cpu) {
  int first = cpu;
  std::ifstream("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                "/topology/thread_siblings_list") >>
      first;
  return first == cpu;
}

// Whole cores where there are enough. Threads and child processes inherit them.
void confine_to_cores() {
  cpu_set_t allowed;
  require(sched_getaffinity(0, sizeof(allowed), &allowed) == 0, "the affinity can be read");
  cpu_set_t chosen;
  CPU_ZERO(&chosen);
  for (const bool takes_siblings : {false, true}) {
    for (int cpu = 0; cpu < CPU_SETSIZE && CPU_COUNT(&chosen) < core_count; ++cpu) {
      if (CPU_ISSET(cpu, &allowed) && (takes_siblings || is_first_of_its_core(cpu))) {
        CPU_SET(cpu, &chosen);
      }
    }
  }
  require(sched_setaffinity(0, sizeof(chosen), &chosen) == 0, "the affinity can be set");
}

// The doctor's figures come from a program of its own, which does not link the library.
void measure_doctor(session& run, std::string only) {
  if (!run.wants("doctor.")) return;
  std::string program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("sluice-bench-doctor");
  if (!std::filesystem::exists(program)) {
    std::fputs("sluice-bench: the doctor was not built, so its figures are left out\n", stderr);
    return;
  }
  std::string file = std::filesystem::temp_directory_path() / "sluice-bench-XXXXXX";
  require(close(mkstemp(file.data())) == 0, "a temporary file can be made");
  std::string json_flag = "--json";
  std::string only_flag = "--only";
  if (only.empty()) only = "doctor.";
  const std::vector<char*> arguments{program.data(),   json_flag.data(), file.data(),
                                     only_flag.data(), only.data(),      nullptr};
  pid_t child = 0;
  int status = 1;
  if (posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(), environ) == 0) {
    waitpid(child, &status, 0);
  }
  if (status == 0) merge_json(run, file);
  std::filesystem::remove(file);
  require(status == 0, "sluice-bench-doctor succeeds");
}

int run_benchmark(int argc, char** argv) {
  CLI::App app("Measures Sluice against hand-written CUDA. Needs a GPU and 48 GiB of memory.");
  std::string json_path;
  std::string only;
  int rounds = 5;
  bool draws_curves = false;
  bool serves = false;
  app.add_option("--json", json_path, "Also write the results to FILE")->option_text("FILE");
  app.add_option("--only", only, "Only the figures whose names start with PREFIX")
      ->option_text("PREFIX");
  app.add_option("--rounds", rounds, "How often each contender runs")
      ->check(CLI::Range(1, 1000))
      ->capture_default_str();
  app.add_flag("--curves", draws_curves, "Measure how throughput scales, in place of the figures");
  app.add_flag(wide_process::flag, serves)->group("");
  CLI11_PARSE(app, argc, argv);
  if (serves) {
    wide_process::serve();
    return 0;
  }

  confine_to_cores();
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "8", 1);
  // Keeps the context alive between the suites.
  const runtime first({.back_end = back_end::cuda, .streams = 1});
  // Before minutes of measuring, not after.
  require(json_path.empty() || std::ofstream(json_path, std::ios::app).good(),
          json_path + " can be written");
  session run(only, rounds);
  const auto save = [&] {
    if (!json_path.empty()) write_json(run, first.device().name, json_path);
  };
  int status = 0;
  try {
    if (draws_curves) {
      measure_curves(run);
    } else {
      for (const auto suite :
           {measure_throughput, measure_latency, measure_expert, measure_inference,
            measure_data_sets, measure_frames, measure_growth, measure_pageable_copies,
            measure_pinned_copies, measure_small_copies, measure_files, measure_run}) {
        suite(run);
        save();  // So that a run that is stopped leaves what it had.
      }
      measure_doctor(run, only);
      require(!run.figures().empty(), "a figure's name starts with \"" + only + "\"");
    }
  } catch (const std::exception& failure) {
    // What was measured so far is still worth having.
    std::fprintf(stderr, "sluice-bench: %s\n", failure.what());
    status = 1;
  }
  print_table(run, first.device().name);
  save();
  return status;
}

}  // namespace
}  // namespace sluice::bench

int main(int argc, char** argv) try {
  return sluice::bench::run_benchmark(argc, argv);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "sluice-bench: %s\n", failure.what());
  return 1;
}
