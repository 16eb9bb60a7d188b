#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>

#include "sluice/detail/job.hpp"
#include "sluice/error.hpp"
#include "sluice/job_options.hpp"

namespace sluice::detail {

struct bulk_argument {
  void* host;  ///< With place::file, a file_range.
  void* device;
  std::size_t bytes;
  place where;
};

enum class direction : unsigned char { to_device, to_host };

/// Moves the large arguments of jobs. The transfer part implements it.
class mover {
 public:
  virtual ~mover() = default;

  /// Returns at once. Throws if the move cannot begin. Otherwise it calls `done` once, on any
  /// thread, when the memory is no longer in use. `done` does not block.
  virtual void move(std::span<const bulk_argument> arguments, direction way, priority urgency,
                    std::function<void(std::optional<error>)> done) = 0;
};

}  // namespace sluice::detail
