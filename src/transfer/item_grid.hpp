#pragma once

#include <chrono>
#include <cstddef>
#include <limits>
#include <optional>

#include "sluice/detail/job.hpp"
#include "system/clock.hpp"

namespace sluice::detail {

/// Chooses how many blocks one runner's launches have. At first all runners together take only as
/// much of the GPU as fills the link. If the kernel proves slower than the link, each item gets a
/// block.
class item_grid {
 public:
  static constexpr unsigned unlimited = std::numeric_limits<unsigned>::max();

  item_grid() = default;
  item_grid(unsigned runners, std::size_t slab_bytes)
      : runners_(runners),
        link_time_(launch_time +
                   std::chrono::nanoseconds(runners * slab_bytes / least_bytes_per_ns)) {}

  /// For batch_launch::most_blocks. The thread is bound.
  unsigned most_blocks(const job_kind& kind, batch_shape shape) {
    if (kind.striding_blocks == nullptr) return 0;
    if (!share_) share_ = (kind.striding_blocks(shape) + runners_ - 1) / runners_;
    return is_kernel_slow_ && *share_ != 0 ? unlimited : *share_;
  }

  /// A batch was still running that long after its launch.
  void note_running(duration since_launch) {
    // It stays so, since more blocks are meant to end those waits.
    is_kernel_slow_ = is_kernel_slow_ || since_launch > link_time_;
  }

 private:
  static constexpr duration launch_time = std::chrono::microseconds(100);
  // PCIe 5 carries more in either direction. A slower or busy link is mistaken for a slow kernel,
  // which costs this call no time, but takes room on the GPU from other work.
  static constexpr std::size_t least_bytes_per_ns = 40;

  unsigned runners_ = 1;
  duration link_time_{};
  std::optional<unsigned> share_;
  bool is_kernel_slow_ = false;
};

}  // namespace sluice::detail
