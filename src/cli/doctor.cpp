#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <optional>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/saved_recording.hpp"
#include "files/output.hpp"
#include "files/temporary.hpp"
#include "processes/nvml.hpp"
#include "supervisor/live_folder.hpp"
#include "trace/live.hpp"
#include "trace/windows.hpp"

namespace sluice::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* injection_variable = "CUDA_INJECTION64_PATH";
constexpr const char* nvtx_variable = "NVTX_INJECTION64_PATH";

std::string find_recorder() {
  const fs::path programs = fs::read_symlink("/proc/self/exe").parent_path();
  // In a built tree, and installed.
  for (const char* folder : {"../lib", SLUICE_RECORDER_FROM_BINDIR}) {
    const fs::path path = programs / folder / "libsluice-recorder.so";
    if (std::error_code ignored; fs::exists(path, ignored)) return path.lexically_normal();
  }
  throw command_error{
      "this sluice cannot record: libsluice-recorder.so is not beside it. It is built only with "
      "CUPTI's headers, from a toolkit or tools/cuda-headers; report, explain and ps work without "
      "it"};
}

std::string why_nothing_was_recorded(const std::string& program) {
  const nvml::library driver;
  if (!driver.problem().empty()) {
    return fmt::format("{} never started CUDA, and could not have: {}", program, driver.problem());
  }
  return fmt::format(
      "{} never started CUDA. If it does so on another machine, in a container or with a cleared "
      "environment, run the doctor there",
      program);
}

// What -o keeps of a program that left no events, so that no earlier recording passes for its own.
trace::run run_without_events(const std::string& program, const supervisor::outcome& ending,
                              const supervisor::collection& found, const std::string& nothing) {
  trace::run events;
  events.process.program = fs::path{program}.filename();
  events.process.pid = ending.pid;
  events.process.exit_status = ending.exit_status;
  events.process.signal = ending.signal;
  events.complete = found.problems.empty();
  events.gaps = found.problems;
  if (!nothing.empty()) events.gaps.push_back(nothing);
  return events;
}

}  // namespace

int run_doctor(const doctor_options& options) {
  const saved_recording recording{options.recording};
  check_outputs(options.outputs, files::files_named_in(options.command), recording.file());
  const std::vector<analysis::finding> accepted = load_accepted(options.outputs);
  const std::string recorder = find_recorder();
  const char* other_tool = std::getenv(injection_variable);
  if (other_tool != nullptr && *other_tool != '\0' && other_tool != recorder) {
    complain(
        fmt::format("the driver loads one tool only, so {} is left out of this run", other_tool));
  }

  supervisor::outcome ending;
  std::optional<files::signals_held> held;
  supervisor::collection found;
  {
    const supervisor::live_folder folder{recording.live_prefix()};
    supervisor::launch request{
        .command = options.command,
        .variables = {{injection_variable, recorder},
                      {trace::live::folder_variable, folder.path()},
                      {trace::live::managed_variable, options.unified_memory ? "1" : "0"},
                      {trace::live::samples_variable, options.no_samples ? "0" : "1"},
                      {trace::live::graph_kernels_variable, options.graph_kernels ? "1" : "0"},
                      {trace::live::limit_variable, std::to_string(options.max_mib << 20)}},
        .before_stopping = [&] { folder.flush(); },
        .tell_user = complain};
    if (options.duration_seconds > 0) {
      request.duration = static_cast<trace::time_ns>(options.duration_seconds * 1e9);
    }
    // A tool of the user's own keeps NVTX.
    if (const char* tool = std::getenv(nvtx_variable); tool == nullptr || *tool == '\0') {
      request.variables.emplace_back(nvtx_variable, recorder);
    }
    trace::window_request windows{.profiler_range = options.profiler_range};
    if (options.skip_seconds > 0) {
      windows.not_before =
          trace::live::now() + static_cast<trace::time_ns>(options.skip_seconds * 1e9);
    }
    ending = supervisor::supervise(request);
    // Until it is saved, the recording exists only in this folder and then only in memory.
    if (!options.recording.empty()) held.emplace();
    std::signal(SIGPIPE, SIG_IGN);  // From here a closed pipe is an error to report.
    found = folder.collect(ending, progress_line{}.callback());
    for (trace::run& events : found.runs) trace::choose_windows(events, windows);
  }  // Its room on the disk may be needed for the recording.

  std::string nothing;
  if (found.runs.empty() && found.problems.empty()) {
    nothing = why_nothing_was_recorded(options.command.front());
  }
  if (found.runs.empty()) {
    recording.save_empty(run_without_events(options.command.front(), ending, found, nothing),
                         found.problems);
  } else {
    recording.save(found.runs, found.problems);
  }
  held.reset();
  analysis::diagnosis result = diagnose_with_progress(found.runs);
  result.complete = result.complete && found.problems.empty();
  result.not_observed.insert(result.not_observed.begin(), found.problems.begin(),
                             found.problems.end());
  if (!nothing.empty()) result.not_observed.push_back(nothing);

  try {
    const bool fails = deliver(options.outputs, accepted, found.runs, std::move(result), stderr);
    return ending.status() == 0 && fails ? exit_findings : ending.status();
  } catch (const std::runtime_error& error) {
    throw command_error{error.what(), ending.status() != 0 ? ending.status() : exit_trouble};
  }
}

}  // namespace sluice::cli
