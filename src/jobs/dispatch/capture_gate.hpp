#pragma once

#include <cstdint>

#include "executor/tuning.hpp"

namespace sluice::detail {

/// Keeps graph captures apart from the making and destroying of cached objects, in all runtimes of
/// the process. A library may wait for the whole device in those, as cuFFT does to plan a prime
/// size, and CUDA then fails both that wait and the capture.
///
/// Any number of threads may be on one side. Once a thread of the other side waits, no more join
/// them, and that side comes next.
class capture_gate_pass {
 public:
  enum class side : std::uint8_t { capture, object };

  /// Blocks. Both sides run the user's code, which may wait for the other, so after `patience` it
  /// goes on regardless. A thread that has a pass already does not wait. A pass must end on the
  /// thread that took it.
  explicit capture_gate_pass(side own, duration patience = tuning::capture_gate_patience) noexcept;
  capture_gate_pass(const capture_gate_pass&) = delete;
  capture_gate_pass& operator=(const capture_gate_pass&) = delete;
  ~capture_gate_pass();
};

}  // namespace sluice::detail
