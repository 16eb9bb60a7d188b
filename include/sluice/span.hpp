#pragma once

#include <cstddef>
#include <type_traits>

#include "sluice/macros.hpp"

namespace sluice {

/// The view of an argument that a job function and its kernels get. It points to device memory,
/// is valid until the job ends, and can be passed to a kernel by value.
template <class T>
class span {
 public:
  using element_type = T;
  using value_type = std::remove_cv_t<T>;

  constexpr span() = default;
  SLUICE_KERNEL constexpr span(T* data, std::size_t size) : data_(data), size_(size) {}
  template <class U>
    requires std::is_same_v<const U, T>
  SLUICE_KERNEL constexpr span(span<U> other) : data_(other.data()), size_(other.size()) {}

  SLUICE_KERNEL constexpr T* data() const { return data_; }
  SLUICE_KERNEL constexpr std::size_t size() const { return size_; }
  SLUICE_KERNEL constexpr std::size_t size_bytes() const { return size_ * sizeof(T); }
  SLUICE_KERNEL constexpr bool empty() const { return size_ == 0; }
  SLUICE_KERNEL constexpr T* begin() const { return data_; }
  SLUICE_KERNEL constexpr T* end() const { return data_ + size_; }
  SLUICE_KERNEL constexpr T& operator[](std::size_t index) const { return data_[index]; }
  SLUICE_KERNEL constexpr span subspan(std::size_t offset, std::size_t count) const {
    return {data_ + offset, count};
  }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

/// What a job function gets for out_up_to(): room for elements, and a count that starts at 0. The
/// job returns as many elements as the count says. Like a span, it is for kernels.
template <class T>
class bounded_span {
 public:
  using value_type = T;

  constexpr bounded_span() = default;
  SLUICE_KERNEL constexpr bounded_span(T* data, std::size_t capacity, unsigned long long* count)
      : data_(data), capacity_(capacity), count_(count) {}

  SLUICE_KERNEL constexpr T* data() const { return data_; }
  SLUICE_KERNEL constexpr std::size_t capacity() const { return capacity_; }
  /// In device memory, for a kernel or a CUB algorithm to write.
  SLUICE_KERNEL constexpr unsigned long long* count() const { return count_; }

  /// Appends atomically, in no given order. Past the capacity it only counts, and the job fails.
  SLUICE_KERNEL void push_back(const T& element) const {
#ifdef __CUDA_ARCH__
    const unsigned long long index = atomicAdd(count_, 1ULL);
#else
    const unsigned long long index = __atomic_fetch_add(count_, 1ULL, __ATOMIC_RELAXED);
#endif
    if (index < capacity_) data_[index] = element;
  }

 private:
  T* data_ = nullptr;
  std::size_t capacity_ = 0;
  unsigned long long* count_ = nullptr;
};

/// Borrows device memory on the host side: part of a device_buffer, or memory from cudaMalloc or
/// another library. It is no range, since the host cannot read it.
template <class T>
class device_span {
 public:
  using element_type = T;
  using value_type = std::remove_cv_t<T>;

  constexpr device_span() = default;
  constexpr device_span(T* data, std::size_t size) : data_(data), size_(size) {}
  template <class U>
    requires std::is_same_v<const U, T>
  constexpr device_span(device_span<U> other) : data_(other.data()), size_(other.size()) {}

  constexpr T* data() const { return data_; }
  constexpr std::size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace sluice
