#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>

#include "sluice/error.hpp"

namespace sluice::detail {

/// Direct I/O moves whole blocks of this size, to addresses that are multiples of it.
inline constexpr std::size_t file_block_bytes = 4096;

/// errc::file_error: `the file "PATH" PROBLEM`, and what the errno means unless that is 0.
error file_failure(const std::string& path, const std::string& problem, int number = 0);

/// A file that one copy reads or writes. The first read or write opens it and the last closes it,
/// so copies that wait their turn hold no descriptor. Any number of threads may use it at once.
class copy_file {
 public:
  explicit copy_file(std::string path) : path_(std::move(path)) {}
  copy_file(const copy_file&) = delete;
  copy_file& operator=(const copy_file&) = delete;
  ~copy_file() { close(); }

  const std::string& path() const { return path_; }
  /// Rules out direct I/O.
  void keep_cached() { may_read_directly_ = false; }
  /// A hint: the last large read that began used direct I/O.
  bool is_read_directly() const { return is_read_directly_.load(std::memory_order_relaxed); }
  /// Before any byte moves: so many more will.
  void expect(std::size_t bytes) { bytes_left_.fetch_add(bytes, std::memory_order_relaxed); }

  // These two block, and move all of the bytes or throw file_failure().

  /// `owns_blocks`: `to` lies as far into a block as `offset` does, and the rest of its first and
  /// last block may be overwritten. That allows direct I/O.
  void read(std::byte* to, std::uint64_t offset, std::size_t bytes, bool owns_blocks);
  void write(const std::byte* from, std::uint64_t offset, std::size_t bytes);

 private:
  void open(int flags);
  bool is_cached(std::uint64_t offset);
  bool open_directly();
  /// Returns how many of the bytes it got.
  std::size_t read_directly(std::byte* to, std::uint64_t offset, std::size_t bytes);
  /// Returns close()'s errno if these were the last bytes, else 0.
  int count_moved(std::size_t bytes);
  int close();

  const std::string path_;
  std::atomic<bool> may_read_directly_{true};
  std::atomic<bool> is_read_directly_{false};
  // Whoever takes it to 0 is the last user, and has seen all that the others did.
  std::atomic<std::size_t> bytes_left_{0};

  // Each is set once under the lock, and then constant until the last user closes the file.
  std::mutex mutex_;
  int descriptor_ = -1;
  int direct_descriptor_ = -1;
  void* mapping_ = nullptr;  // Never touched: it is only for asking what is cached.
  std::size_t mapped_bytes_ = 0;
};

/// Bytes that follow one another both in a file and in a staging slot.
struct file_run {
  copy_file* file;
  std::uint64_t offset;
  std::size_t bytes;
  std::size_t slot_offset;
};

}  // namespace sluice::detail
