// Measures what the doctor costs a program, and how a report's time and memory grow.
//
//   sluice-bench-doctor [--json FILE] [--only PREFIX]
#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "trace/recording.hpp"
#include "workloads.hpp"

namespace sluice::bench {
namespace {

namespace fs = std::filesystem;
using json = nlohmann::ordered_json;
using command = std::vector<std::string>;

constexpr int rounds = 5;

struct usage {
  double seconds;
  double peak_bytes;
};

// Throws, with what the command printed, unless it succeeds.
usage run_command(command words, const fs::path& log) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 1, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&files, 1, 2);

  const auto start = std::chrono::steady_clock::now();
  pid_t pid = 0;
  int status = posix_spawn(&pid, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  rusage used{};
  if (status != 0 || wait4(pid, &status, 0, &used) != pid || status != 0) {
    std::string first_line;
    std::getline(std::ifstream{log}, first_line);
    throw std::runtime_error{fmt::format("{} failed: {}", words[0], first_line)};
  }
  return {std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count(),
          1024.0 * static_cast<double>(used.ru_maxrss)};
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

class benchmark {
 public:
  benchmark() {
    std::string name = fs::temp_directory_path() / "sluice-bench-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error{"cannot make " + name};
    scratch_ = name;
  }
  benchmark(const benchmark&) = delete;
  benchmark& operator=(const benchmark&) = delete;
  ~benchmark() {
    std::error_code ignored;
    fs::remove_all(scratch_, ignored);
  }

  // `workload` is one of this program's own options, and `size` is its second number.
  void overhead(const std::string& figure, const char* workload, int count, int size) {
    const command plain{self_, workload, std::to_string(count), std::to_string(size)};
    command watched{sluice_, "doctor", "--json", scratch_ / "report.json", "--"};
    watched.insert(watched.end(), plain.begin(), plain.end());
    std::vector<double> with, without;
    for (int round = 0; round < rounds; ++round) {
      without.push_back(printed_by(plain));
      with.push_back(printed_by(watched));
      require_events(2 * static_cast<std::size_t>(count));
    }
    add(figure, median(with) / median(without),
        {{"doctor_seconds_a_launch", with}, {"plain_seconds_a_launch", without}});
  }

  void scaling(const std::string& figure) {
    constexpr std::size_t sizes[] = {1'000'000, 10'000'000};
    const auto file = [&](std::size_t events) { return scratch_ / std::to_string(events); };
    for (const std::size_t events : sizes)
      run_command({self_, "--write", std::to_string(events), file(events)}, log());
    std::vector<double> seconds[2], bytes;
    constexpr int pairs = 3;  // Each takes 20 s, and a whole run has six minutes.
    for (int round = 0; round < 2 * pairs; ++round) {
      const std::size_t events = sizes[round % 2];
      const usage used =
          run_command({sluice_, "report", "--json", scratch_ / "report.json", file(events)}, log());
      require_events(events);
      seconds[round % 2].push_back(used.seconds);
      if (round % 2 == 1) bytes.push_back(used.peak_bytes / static_cast<double>(events));
    }
    add(figure, median(seconds[1]) / median(seconds[0]),
        {{"seconds_for_1_million", seconds[0]}, {"seconds_for_10_million", seconds[1]}});
    add(figure + "_bytes_an_event", median(bytes), {{"peak_bytes_an_event", bytes}});
  }

  json results{{"figures", json::object()}, {"raw", json::object()}};

 private:
  [[nodiscard]] fs::path log() const { return scratch_ / "log"; }

  [[nodiscard]] double printed_by(const command& words) const {
    run_command(words, log());
    double value = 0;
    if (!(std::ifstream{log()} >> value)) throw std::runtime_error{"the workload printed no time"};
    return value;
  }

  // A doctor that saw nothing would be fast.
  void require_events(std::size_t least) const {
    const json report = json::parse(std::ifstream{scratch_ / "report.json"});
    std::size_t seen = 0;
    for (const json& run : report.at("runs")) {
      if (run.at("calls").is_null()) continue;
      seen += run.at("calls").get<std::size_t>() + run.at("gpu_operations").get<std::size_t>();
    }
    if (seen < least || report.at("complete") != true) {
      throw std::runtime_error{"the doctor missed events: " + report.at("not_observed").dump()};
    }
  }

  void add(const std::string& figure, double value, json raw) {
    fmt::print("{:32}{:8.3f}\n", figure, value);
    std::fflush(stdout);
    results["figures"][figure] = value;
    results["raw"][figure] = std::move(raw);
  }

  fs::path scratch_;
  std::string self_ = fs::read_symlink("/proc/self/exe");
  std::string sluice_ = fs::path{self_}.replace_filename("sluice");
};

void run_benchmark(const command& arguments) {
  if (arguments.size() == 3 && arguments[0] == "--launch") {
    return fmt::print("{}\n", time_launches(std::stoi(arguments[1]), std::stoi(arguments[2])));
  }
  if (arguments.size() == 3 && arguments[0] == "--replay") {
    return fmt::print("{}\n", time_replays(std::stoi(arguments[1]), std::stoi(arguments[2])));
  }
  if (arguments.size() == 3 && arguments[0] == "--write") {
    std::ofstream file{arguments[2], std::ios::binary};
    trace::write_recording(file, server_run(std::stoul(arguments[1])));
    if (!file) throw std::runtime_error{"cannot write " + arguments[2]};
    return;
  }

  std::string output, prefix;
  for (std::size_t i = 0; i < arguments.size(); i += 2) {
    if (i + 1 == arguments.size() || (arguments[i] != "--json" && arguments[i] != "--only")) {
      throw std::runtime_error{"usage: sluice-bench-doctor [--json FILE] [--only PREFIX]"};
    }
    (arguments[i] == "--json" ? output : prefix) = arguments[i + 1];
  }
  const auto wanted = [&](std::string_view figure) { return figure.starts_with(prefix); };
  benchmark measured;
  if (wanted("doctor.launch_bound"))
    measured.overhead("doctor.launch_bound", "--launch", 100'000, 0);
  if (wanted("doctor.gpu_bound")) measured.overhead("doctor.gpu_bound", "--launch", 200, 1000);
  if (wanted("doctor.graphs")) measured.overhead("doctor.graphs", "--replay", 300, 600);
  if (wanted("doctor.scaling")) measured.scaling("doctor.scaling");
  if (!output.empty() && !(std::ofstream{output} << measured.results.dump(2) << '\n').flush()) {
    throw std::runtime_error{"cannot write " + output};
  }
}

}  // namespace
}  // namespace sluice::bench

int main(int argc, char** argv) {
  try {
    sluice::bench::run_benchmark({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "sluice-bench-doctor: {}\n", error.what());
    return 1;
  }
}
