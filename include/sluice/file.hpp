#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "sluice/detail/argument_kinds.hpp"

namespace sluice {

namespace detail {

/// An empty path stays empty.
SLUICE_API std::string absolute_path(const std::string& path);

struct file_identity {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
};

}  // namespace detail

/// Bytes of a regular file, as an end of runtime::copy() or an argument of a job. It holds only the
/// path: the file is looked at once the job's dependencies have ended, and is open only while its
/// bytes move. What is wrong with the file is an errc::file_error, with a std::system_error as its
/// cause if the system gave one.
///
/// A file that is written is made if it is missing, and grows as needed. It is never truncated or
/// synced.
class file_range {
 public:
  /// Without `bytes`, it is as long as the other end of a copy. As an argument that is read, it is
  /// then the rest of the file. A relative path starts from the working folder of this moment.
  explicit file_range(const std::string& path, std::uint64_t offset = 0,
                      std::optional<std::size_t> bytes = {})
      : path_(detail::absolute_path(path)), offset_(offset), bytes_(bytes) {}

  /// Reads through the page cache even what is not there yet, so that the next read finds it.
  /// Otherwise large reads of such data use direct I/O, and leave the cache as it is.
  file_range& keep_cached(bool keeps = true) {
    keeps_cached_ = keeps;
    return *this;
  }

  const std::string& path() const { return path_; }
  std::uint64_t offset() const { return offset_; }
  std::optional<std::size_t> bytes() const { return bytes_; }
  bool keeps_cached() const { return keeps_cached_; }

  /// For the library: the file that an inout() argument was found to be, so that no other is
  /// overwritten.
  mutable std::optional<detail::file_identity> found_as;

 private:
  std::string path_;
  std::uint64_t offset_;
  std::optional<std::size_t> bytes_;
  bool keeps_cached_ = false;
};

namespace detail {

/// Checks a job's argument against its file, and returns its length. Throws sluice::error.
SLUICE_API std::size_t checked_bytes(const file_range& range, access mode,
                                     std::size_t element_bytes);

template <class T, access Mode>
struct file_argument : span_argument<std::conditional_t<writes(Mode), T, const T>> {
  void resolve() { bytes = checked_bytes(range, Mode, sizeof(T)); }
  argument describe() const { return {const_cast<file_range*>(&range), bytes, Mode, place::file}; }

  file_range range;
  std::size_t bytes = range.bytes().value_or(0);
};

template <access Mode>
struct argument_maker<file_range, Mode> {
  static file_argument<std::byte, Mode> make(file_range range) { return {{}, std::move(range)}; }
};

}  // namespace detail

// A file as a job's argument. The function gets a span of T in device memory, or of std::byte if no
// T is named. The job has read the file before its function is called, and writes it afterwards.

template <class T>
[[nodiscard]] detail::file_argument<T, detail::access::in> in(file_range range) {
  return {{}, std::move(range)};
}

template <class T>
[[nodiscard]] detail::file_argument<T, detail::access::inout> inout(file_range range) {
  return {{}, std::move(range)};
}

/// The range must have a length.
template <class T>
[[nodiscard]] detail::file_argument<T, detail::access::out> out(file_range range) {
  return {{}, std::move(range)};
}

}  // namespace sluice
