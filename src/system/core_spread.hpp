#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

namespace sluice::detail {

/// Keeps a team of busy threads on different cores. Linux may wake two of them on one core, and
/// leave them there for tens of milliseconds while another core idles (expert.tiny).
///
/// Each member is on one thread at a time. What they know of each other is a hint, so all access is
/// relaxed.
class core_spread {
 public:
  static constexpr int no_core = -1;

  core_spread() = default;
  explicit core_spread(std::size_t members);

  /// Notes the calling thread's core as the member's, and returns it. If another member has noted
  /// it, the thread first moves to an allowed core that none has, if there is one. Its affinity is
  /// then as before.
  int settle(std::size_t member) noexcept;
  /// The member is on no thread until it settles again.
  void leave(std::size_t member) noexcept;

 private:
  bool is_taken(int core) const noexcept;
  int move_to_free_core() const noexcept;

  std::vector<std::atomic<int>> cores_;
};

}  // namespace sluice::detail
