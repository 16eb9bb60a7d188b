#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>

#include "copy/chunk.hpp"
#include "copy/copy_request.hpp"
#include "device/device_context.hpp"
#include "driver/checked_calls.hpp"

namespace sluice::detail {

/// Makes one small copy at a time on the calling thread, on a stream of its own. No call waits for
/// the GPU, so another thread can finish a copy that is held up.
///
/// One thread uses it at a time, and is bound for start() and advance().
class inline_copier {
 public:
  /// Makes the stream, or throws. It stages in `own_memory`, which is pinned, where that is enough,
  /// and otherwise in the pool's.
  inline_copier(device_context& device, std::span<std::byte> own_memory);
  inline_copier(const inline_copier&) = delete;
  inline_copier& operator=(const inline_copier&) = delete;
  ~inline_copier();

  /// Enqueues all of a simplified box. False, with nothing done, if it has no memory to stage in.
  bool start(const box_copy& box, copy_direction way, bool is_staged) noexcept;
  /// Stages what has arrived. True once the copy has ended.
  bool advance() noexcept;

  // Once it has ended.
  const std::optional<error>& failure() const { return failure_; }
  std::size_t valid_bytes() const { return valid_bytes_; }

 private:
  static constexpr std::size_t most_pieces = 4;

  box_copy piece(std::size_t index) const;
  void stage_out();
  void note(status result) {
    if (result != status::ok) fail(result);
  }
  void fail(status result);
  void destroy() noexcept;

  device_context& device_;
  const std::span<std::byte> own_memory_;
  stream_handle stream_ = nullptr;
  // Each follows a piece of a download. The last piece is known by the stream's running empty.
  std::array<event_handle, most_pieces - 1> events_{};

  box_copy whole_;
  staging_slot slot_;
  std::byte* staging_ = nullptr;  // Null for a copy that needs none.
  bool stages_out_ = false;
  std::size_t piece_bytes_ = 0;
  std::size_t pieces_ = 0;
  std::size_t pieces_arrived_ = 0;
  query_tally queries_;
  bool has_ended_ = false;
  std::size_t valid_bytes_ = 0;
  std::optional<error> failure_;
};

}  // namespace sluice::detail
