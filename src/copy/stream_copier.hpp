#pragma once

#include <cstddef>
#include <optional>

#include "copy/chunk.hpp"
#include "copy/copy_request.hpp"
#include "copy/copy_settings.hpp"
#include "copy/staging_pool.hpp"
#include "device/device_context.hpp"

namespace sluice::detail {

/// Copies between pageable memory and the device in the order of a caller's stream, through pinned
/// chunks that several threads fill or empty.
///
/// The calling thread makes every driver call, so a per-thread or legacy stream means what it means
/// to the caller, and the helper threads only copy memory. They start with the first copy that is
/// worth them. Any number of threads may copy at once, and none waits for another's stream.
class stream_copier {
 public:
  /// `staging_bytes` is the limit for one copy, and the device's pinned budget that for all.
  explicit stream_copier(device_context& device, const copy_settings& settings = {});

  /// Blocks until the copy is done, and so until the stream's earlier work is. Returns the status
  /// of the first driver call that failed, or ok.
  ///
  /// Returns nothing if it has no memory to stage in. The caller must then make the whole copy in
  /// another way; a first part of it may have been made.
  ///
  /// `way` is to_device or to_host, the device's side lies within one allocation, and the stream is
  /// not being captured.
  std::optional<status> copy(const box_copy& box, copy_direction way, stream_handle stream,
                             const write_notice& before_writing = {}) noexcept;

 private:
  class in_progress;

  device_context& device_;
  const copy_settings settings_;
  const staging_threads threads_;
  staging_pool helpers_;
};

}  // namespace sluice::detail
