#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "sluice/detail/sizes.hpp"
#include "sluice/detail/standard.hpp"
#include "sluice/error.hpp"
#include "sluice/span.hpp"

namespace sluice {

class runtime;

namespace detail {

enum class memory_kind : unsigned char { device, pinned };

/// Tells devices apart, those of the host back end included.
using device_id = short;
inline constexpr device_id any_device = -1;

/// Memory from a pool. A job that uses a buffer shares its block, so that the memory returns to
/// the pool only when both are done with it.
struct block {
  shared_owner<void> memory{};
  device_id device = any_device;
};

SLUICE_API block allocate_block(runtime& gpu, memory_kind kind, std::size_t bytes);

template <class T, memory_kind Kind>
class basic_buffer {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T>,
                "a buffer holds trivially copyable elements that are not const");

 public:
  using value_type = T;

  basic_buffer() = default;
  /// Uninitialised. Sleeps while running jobs fill the budget; throws errc::too_large or
  /// errc::out_of_memory if waiting cannot help.
  basic_buffer(runtime& gpu, std::size_t count)
      : basic_buffer(allocate_block(gpu, Kind, bytes_of<T>(count)), count) {}
  basic_buffer(block memory, std::size_t count) : block_(std::move(memory)), size_(count) {}
  basic_buffer(basic_buffer&& other) noexcept
      : block_(std::move(other.block_)), size_(std::exchange(other.size_, 0)) {}
  basic_buffer& operator=(basic_buffer&& other) noexcept {
    block_ = std::exchange(other.block_, {});
    size_ = std::exchange(other.size_, 0);
    return *this;
  }

  T* data() { return static_cast<T*>(block_.memory.get()); }
  const T* data() const { return static_cast<const T*>(block_.memory.get()); }
  std::size_t size() const { return size_; }
  std::size_t size_bytes() const { return size_ * sizeof(T); }
  bool empty() const { return size_ == 0; }

  /// For the library's templates.
  const block& storage() const { return block_; }

 private:
  block block_;
  std::size_t size_ = 0;
};

}  // namespace detail

/// Owns device memory from the runtime's pool. Destroying it never blocks, and is safe while a
/// job that was given the buffer itself still runs. It may outlive the runtime.
template <class T>
class device_buffer : public detail::basic_buffer<T, detail::memory_kind::device> {
 public:
  using detail::basic_buffer<T, detail::memory_kind::device>::basic_buffer;

  /// Borrows a part; throws errc::invalid_argument if it does not lie within.
  device_span<T> subspan(std::size_t offset, std::size_t count) & {
    check(offset, count);
    return {this->data() + offset, count};
  }
  device_span<const T> subspan(std::size_t offset, std::size_t count) const& {
    check(offset, count);
    return {this->data() + offset, count};
  }
  void subspan(std::size_t offset, std::size_t count) && = delete;

 private:
  void check(std::size_t offset, std::size_t count) const {
    if (offset > this->size() || count > this->size() - offset) {
      throw error(errc::invalid_argument, "the subspan does not lie within the device_buffer");
    }
  }
};

/// Owns pinned host memory from the runtime's pool, which the GPU copies with no staging. It is a
/// contiguous range, with the lifetime rules of device_buffer.
template <class T>
class host_buffer : public detail::basic_buffer<T, detail::memory_kind::pinned> {
 public:
  using detail::basic_buffer<T, detail::memory_kind::pinned>::basic_buffer;

  T* begin() { return this->data(); }
  T* end() { return this->data() + this->size(); }
  const T* begin() const { return this->data(); }
  const T* end() const { return this->data() + this->size(); }
  T& operator[](std::size_t index) { return this->data()[index]; }
  const T& operator[](std::size_t index) const { return this->data()[index]; }
};

}  // namespace sluice
