#pragma once

#include <chrono>
#include <cstddef>

#include "system/clock.hpp"

namespace sluice::detail {

/// What takes a batch of small items across the link.
enum class item_route : unsigned char {
  kernel,        ///< It fetches and returns them. That is one driver call, so cheaper for the host.
  copy_engines,  ///< They move more bytes a second.
};

/// Chooses the route of one runner's batches: the copy engines once the GPU has proved slower than
/// the host's copies (expert.tiny).
class item_route_policy {
 public:
  /// `took` is the time from a batch's launch until it was seen to have ended.
  void note_batch(bool was_waited_for, duration took) {
    ++batches_;
    waits_ += was_waited_for ? 1 : 0;
    // It stays so, since the copy engines are meant to end the waits.
    is_gpu_behind_ = is_gpu_behind_ || (waits_ >= waits_for_proof && 2 * waits_ > batches_);
    is_quick_ = took <= longest_batch;
  }

  item_route next() const {
    return is_gpu_behind_ && is_quick_ ? item_route::copy_engines : item_route::kernel;
  }

 private:
  // The first batch or two are waited for on any host, since all runners launch together.
  static constexpr std::size_t waits_for_proof = 3;
  // A download that is queued behind its kernel holds a hardware queue for that long.
  static constexpr duration longest_batch = std::chrono::milliseconds(2);

  std::size_t batches_ = 0;
  std::size_t waits_ = 0;
  bool is_gpu_behind_ = false;
  bool is_quick_ = false;
};

}  // namespace sluice::detail
