#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace sluice::detail {

/// The cores that this thread's affinity and the process's cgroup allow; at least 1.
unsigned usable_cores();
/// The machine's memory, or the cgroup's limit if that is less.
std::size_t usable_memory_bytes();
/// The size of the third-level cache, or 0 if it is not known.
std::size_t shared_cache_bytes();

struct cgroup_limits {
  std::optional<unsigned> cores;
  std::optional<std::size_t> memory_bytes;
};

/// The tightest limits on the groups in `membership`, the text of /proc/self/cgroup, and on their
/// parents. Reads version 1 and 2 hierarchies under `root`.
cgroup_limits read_cgroup_limits(std::string_view membership, const std::string& root);

}  // namespace sluice::detail
