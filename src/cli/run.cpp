#include <elf.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/output_kinds.hpp"
#include "dropin/settings.hpp"

namespace sluice::cli {
namespace {

namespace fs = std::filesystem;

// As in a shell.
constexpr int exit_cannot_execute = 126;
constexpr int exit_not_found = 127;

dropin::remedy known_remedy(const std::string& name) {
  if (const auto found = dropin::remedy_named(name)) return *found;
  throw command_error{fmt::format("there is no remedy \"{}\"; the remedies are {}", name,
                                  fmt::join(dropin::remedy_names, ", "))};
}

dropin::settings chosen_remedies(const run_options& options) {
  dropin::settings chosen;
  for (const std::string& name : options.with) chosen.set(known_remedy(name), true);
  for (const std::string& name : options.without) {
    chosen.set(known_remedy(name), false);
    if (std::ranges::find(options.with, name) != options.with.end()) {
      throw command_error{fmt::format("{} is in both --with and --without", name)};
    }
  }
  if (chosen.has(dropin::remedy::deferred_free) && !chosen.has(dropin::remedy::pool)) {
    throw command_error{"deferred-free needs pool, which keeps the blocks until they are unused"};
  }
  return chosen;
}

std::string find_preloaded_library() {
  const fs::path programs = fs::read_symlink("/proc/self/exe").parent_path();
  // In a built tree, and installed.
  for (const char* folder : {"../lib", SLUICE_PLUGINS_FROM_BINDIR}) {
    const std::string path = (programs / folder / "libsluice-run.so").lexically_normal();
    if (std::error_code ignored; !fs::exists(path, ignored)) continue;
    if (path.find_first_of(": ") == std::string::npos) return path;
    throw command_error{fmt::format(
        "LD_PRELOAD cannot hold {}, which has a space or a colon; move Sluice to another folder",
        path)};
  }
  throw command_error{
      "this sluice cannot run programs: libsluice-run.so is not beside it. It is built only with "
      "the library, and CUDA's headers from a toolkit or tools/cuda-headers"};
}

/// Ours goes last, since an allocator or a sanitizer may have to be first.
std::string preload_with(const std::string& library) {
  const char* const given = std::getenv("LD_PRELOAD");
  std::string existing = given != nullptr ? given : "";
  if (existing.find("libsluice-run.so") != std::string::npos) return existing;
  return existing.empty() ? library : existing + ":" + library;
}

/// The file that execvp() will run, or empty.
std::string locate_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const char* const path = std::getenv("PATH");
  std::istringstream folders{path != nullptr ? path : "/bin:/usr/bin"};
  for (std::string folder; std::getline(folders, folder, ':');) {
    const fs::path file = fs::path{folder} / name;
    std::error_code ignored;
    if (fs::is_regular_file(file, ignored) && access(file.c_str(), X_OK) == 0) return file;
  }
  return {};
}

bool is_statically_linked(const std::string& path) {
  std::ifstream file{path, std::ios::binary};
  Elf64_Ehdr header{};
  if (!file.read(reinterpret_cast<char*>(&header), sizeof header) ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) {
    return false;
  }
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  for (unsigned i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    if (!file.read(reinterpret_cast<char*>(&segment), sizeof segment) ||
        segment.p_type == PT_INTERP) {
      return false;
    }
  }
  return true;
}

/// Why the dynamic linker will preload nothing into the program, or null.
const char* why_out_of_reach(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return nullptr;
  if (((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) ||
      ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid())) {
    return "is setuid or setgid";
  }
  if (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0) {
    return "has file capabilities";
  }
  return is_statically_linked(path) ? "is statically linked" : nullptr;
}

/// Makes the file with no process in it yet. Returns a path that holds in any working directory.
std::string start_json(const run_options& options) {
  std::error_code ignored;
  if (options.json == "-" || fs::is_other(options.json, ignored)) {
    throw command_error{"--json needs a regular file, to which each process adds itself at exit"};
  }
  const files::output output{options.json, {"report of sluice run", [](std::string_view head) {
                                              return is_own_json(head, "sluice_run");
                                            }}};
  files::check_outputs({&output, 1}, files::files_named_in(options.command));
  files::write_output(output, std::string{dropin::json_head}.append(dropin::json_tail));
  return fs::canonical(options.json);
}

[[noreturn]] void fail_to_run(const std::string& program, int cause) {
  throw command_error{fmt::format("cannot run {}: {}", program, std::strerror(cause)),
                      cause == ENOENT ? exit_not_found : exit_cannot_execute};
}

}  // namespace

int run_run(const run_options& options) {
  dropin::settings chosen = chosen_remedies(options);
  const std::string library = find_preloaded_library();
  const std::string& name = options.command.front();
  // Before an earlier report is replaced.
  const std::string program = locate_program(name);
  if (access(program.c_str(), X_OK) != 0) fail_to_run(name, errno);

  chosen.prints_statistics = options.stats;
  if (!options.json.empty()) chosen.json_path = start_json(options);
  if (options.stats || !options.json.empty()) chosen.first_pid = getpid();
  if (const char* const reason = why_out_of_reach(program)) {
    complain(fmt::format("{} {}, so no remedy can reach it; it runs as it is", name, reason));
  }
  if (setenv("LD_PRELOAD", preload_with(library).c_str(), 1) != 0 ||
      setenv(dropin::settings_variable, dropin::format_settings(chosen).c_str(), 1) != 0) {
    fail_to_run(name, errno);
  }

  std::vector<char*> arguments;
  arguments.reserve(options.command.size() + 1);
  for (const std::string& each : options.command) {
    arguments.push_back(const_cast<char*>(each.c_str()));
  }
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  fail_to_run(name, errno);
}

}  // namespace sluice::cli
