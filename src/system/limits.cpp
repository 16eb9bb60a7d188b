#include "system/limits.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <thread>

namespace sluice::detail {
namespace {

template <class T>
void tighten(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

// "max" and -1, which mean no limit, both give 0.
long long read_number(std::istream&& file) {
  long long number = 0;
  return file >> number && number > 0 ? number : 0;
}

void read_group(const std::string& folder, cgroup_limits& limits) {
  std::ifstream cpu_max(folder + "/cpu.max");
  long long quota = 0;
  long long period = 0;
  if (!(cpu_max >> quota >> period)) {
    quota = read_number(std::ifstream(folder + "/cpu.cfs_quota_us"));
    period = read_number(std::ifstream(folder + "/cpu.cfs_period_us"));
  }
  if (quota > 0 && period > 0) {
    tighten(limits.cores, static_cast<unsigned>(std::min((quota - 1) / period + 1, 1LL << 20)));
  }
  for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
    const long long bytes = read_number(std::ifstream(folder + name));
    if (bytes > 0) tighten(limits.memory_bytes, static_cast<std::size_t>(bytes));
  }
}

cgroup_limits own_cgroup_limits() {
  std::ostringstream membership;
  membership << std::ifstream("/proc/self/cgroup").rdbuf();
  return read_cgroup_limits(membership.str(), "/sys/fs/cgroup");
}

}  // namespace

cgroup_limits read_cgroup_limits(std::string_view membership, const std::string& root) {
  cgroup_limits limits;
  std::istringstream lines{std::string(membership)};
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(lines, id, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    std::string hierarchy = root;
    if (!controllers.empty()) hierarchy.append("/").append(controllers);
    // In a container the path may not exist, and the container's own group is the root.
    for (;;) {
      read_group(hierarchy + path, limits);
      const std::size_t slash = path.rfind('/');
      if (slash == std::string::npos) break;
      path.erase(slash);
    }
  }
  return limits;
}

unsigned usable_cores() {
  cpu_set_t allowed;
  const unsigned cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                             ? static_cast<unsigned>(CPU_COUNT(&allowed))
                             : std::thread::hardware_concurrency();
  return std::max(1U, std::min(cores, own_cgroup_limits().cores.value_or(cores)));
}

std::size_t usable_memory_bytes() {
  const auto bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(bytes, own_cgroup_limits().memory_bytes.value_or(bytes));
}

std::size_t shared_cache_bytes() {
  static const long bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
  return static_cast<std::size_t>(std::max(bytes, 0L));
}

}  // namespace sluice::detail
