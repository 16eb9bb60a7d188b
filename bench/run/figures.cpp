// The run.* figures: unmodified programs, each run plainly and under `sluice run` in turn.

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <map>
#include <sstream>

#include "../suites.hpp"
#include "child_process.hpp"

namespace sluice::bench {
namespace {

using command_line = std::vector<std::string>;
using readings = std::map<std::string, double>;

std::string beside_this_program(const char* path) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / path;
}

command_line under_sluice(command_line command, const char* optional_remedy) {
  command.insert(command.begin(), {beside_this_program("sluice"), "run", "--"});
  if (optional_remedy != nullptr) command.insert(command.begin() + 2, {"--with", optional_remedy});
  return command;
}

readings record_readings(session& run, const std::string& prefix, const std::string& output) {
  readings found;
  std::istringstream lines(output);
  std::string key;
  std::string unit;
  for (double value = 0; lines >> key >> value >> unit;) {
    found[key] = run.raw(prefix + key, unit, value);
  }
  return found;
}

/// A workload's readings, plainly and under `sluice run`.
std::array<readings, 2> run_workload(session& run, const std::string& name,
                                     const char* optional_remedy = nullptr) {
  const command_line plain{beside_this_program("sluice-bench-run"), name};
  return {record_readings(run, "run." + name + ".plain.", child_process(plain).finish()),
          record_readings(run, "run." + name + ".sluice.",
                          child_process(under_sluice(plain, optional_remedy)).finish())};
}

void measure_run_copies(session& run) {
  const auto [plain, with] = run_workload(run, "copies");
  run.figure("run.upload", with.at("upload") / plain.at("link"));
  run.figure("run.download", with.at("download") / plain.at("download"));
}

/// For each case of run.overhead, each round's time over plain.
using slowdowns = std::map<std::string, std::vector<double>>;

// A launch's time drifts by a tenth within seconds, which is more than `sluice run` adds. So both
// processes stay alive, and take turns at batches of a few milliseconds.
void measure_run_waits(session& run, slowdowns& cases) {
  constexpr int turns = 21;
  const command_line command{beside_this_program("sluice-bench-run"), "waits"};
  std::array<child_process, 2> both{child_process(command),
                                    child_process(under_sluice(command, nullptr))};
  const std::array<std::string, 2> prefixes{"run.waits.plain.", "run.waits.sluice."};
  for (child_process& each : both) each.ask("launch");  // Then both have started.
  for (const char* key : {"launch", "wait_20", "wait_200", "wait_1000", "small_copies"}) {
    std::array<std::vector<double>, 2> times;
    std::vector<double> ratios;
    for (int turn = 0; turn < turns; ++turn) {
      for (const int side : {turn % 2, 1 - turn % 2}) {
        times[side].push_back(std::stod(both[side].ask(key)));
      }
      ratios.push_back(times[1].back() / times[0].back());
    }
    for (const int side : {0, 1}) run.raw(prefixes[side] + key, "us", median(times[side]));
    cases[key].push_back(run.raw(std::string("run.overhead.") + key, "", median(ratios)));
  }
  const readings plain = record_readings(run, prefixes[0], both[0].finish());
  const readings with = record_readings(run, prefixes[1], both[1].finish());
  run.figure("run.wait_cpu", with.at("long_waits_cpu") / plain.at("long_waits_cpu"));
  run.figure("run.wait_time", with.at("long_waits") / plain.at("long_waits"));
}

// The worst of each round would be that round's largest noise.
void report_run_overhead(session& run, const slowdowns& cases) {
  double worst = 0;
  for (const auto& [name, rounds] : cases) worst = std::max(worst, median(rounds));
  if (!cases.empty()) run.figure("run.overhead", worst);
}

void measure_run_gain(session& run, const std::string& name, const char* optional_remedy) {
  const auto [plain, with] = run_workload(run, name, optional_remedy);
  run.figure("run." + name, plain.at("time") / with.at("time"));
}

void measure_run_server(session& run) {
  const command_line server{beside_this_program("../examples/server_by_hand")};
  const auto rate = [&](const std::string& name, const command_line& command) {
    return run.raw("run.server." + name, "requests/s", std::stod(child_process(command).finish()));
  };
  const double plain = rate("plain", server);
  run.figure("run.server", rate("sluice", under_sluice(server, nullptr)) / plain);
  run.figure("run.server_deferred",
             rate("deferred", under_sluice(server, "deferred-free")) / plain);
}

}  // namespace

void measure_run(session& run) {
  if (!run.wants("run.")) return;
  if (!std::filesystem::exists(beside_this_program("sluice-bench-run"))) {
    std::fputs("sluice-bench: `sluice run` was not built, so its figures are left out\n", stderr);
    return;
  }
  slowdowns overheads;
  for (int round = 0; round < run.rounds(); ++round) {
    if (run.wants("run.upload") || run.wants("run.download")) measure_run_copies(run);
    if (run.wants("run.wait_") || run.wants("run.overhead")) measure_run_waits(run, overheads);
    if (run.wants("run.thread_a_job")) measure_run_gain(run, "thread_a_job", nullptr);
    if (run.wants("run.contexts")) measure_run_gain(run, "contexts", "one-context");
    if (run.wants("run.server")) measure_run_server(run);
  }
  report_run_overhead(run, overheads);
}

}  // namespace sluice::bench
