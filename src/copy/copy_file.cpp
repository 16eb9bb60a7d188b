#include "copy/copy_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "sluice/detail/sizes.hpp"

namespace sluice::detail {
namespace {

// Smaller reads gain from the kernel's reading ahead, which direct I/O does without.
constexpr std::size_t least_direct_read_bytes = std::size_t{128} << 10;

// O_NONBLOCK, in case a FIFO has taken the file's place since it was checked.
constexpr int common_flags = O_CLOEXEC | O_NOCTTY | O_NONBLOCK;

struct stat status_of(int descriptor) {
  struct stat found{};
  fstat(descriptor, &found);
  return found;
}

}  // namespace

error file_failure(const std::string& path, const std::string& problem, int number) {
  const std::string text = "the file \"" + path + "\" " + problem;
  if (number == 0) return {errc::file_error, text};
  const std::system_error cause(number, std::generic_category());
  return {errc::file_error,
          text + ": " + cause.code().message(),
          {.cause = std::make_exception_ptr(cause)}};
}

void copy_file::read(std::byte* to, std::uint64_t offset, std::size_t bytes, bool owns_blocks) {
  open(O_RDONLY);
  const bool is_direct = owns_blocks && bytes >= least_direct_read_bytes && may_read_directly_ &&
                         !is_cached(offset + bytes / 2) && open_directly();
  if (bytes >= least_direct_read_bytes)
    is_read_directly_.store(is_direct, std::memory_order_relaxed);
  // An ordinary read takes over wherever direct I/O stops, and finds the cause.
  for (std::size_t done = is_direct ? read_directly(to, offset, bytes) : 0; done < bytes;) {
    const std::uint64_t at = offset + done;
    const ssize_t count = pread(descriptor_, to + done, bytes - done, static_cast<off_t>(at));
    const int number = errno;
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (count == 0) {
      throw file_failure(path_, "has shrunk to " + std::to_string(status_of(descriptor_).st_size) +
                                    " bytes, and has none at offset " + std::to_string(at));
    } else if (number != EINTR) {
      throw file_failure(path_, "cannot be read at offset " + std::to_string(at), number);
    }
  }
  count_moved(bytes);
}

void copy_file::write(const std::byte* from, std::uint64_t offset, std::size_t bytes) {
  open(O_WRONLY | O_CREAT);
  for (std::size_t done = 0; done < bytes;) {
    const std::uint64_t at = offset + done;
    const ssize_t count = pwrite(descriptor_, from + done, bytes - done, static_cast<off_t>(at));
    const int number = count == 0 ? ENOSPC : errno;
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (number != EINTR) {
      throw file_failure(path_, "cannot be written at offset " + std::to_string(at), number);
    }
  }
  // A network file system may report a failed write only now.
  if (const int number = count_moved(bytes)) throw file_failure(path_, "cannot be closed", number);
}

void copy_file::open(int flags) {
  const std::lock_guard lock(mutex_);
  for (flags |= common_flags; descriptor_ < 0;) {
    descriptor_ = ::open(path_.c_str(), flags, 0666);
    const int number = errno;
    if (descriptor_ >= 0 || number == EINTR) continue;
    // Another process has a lease on the file, and has now been told to give it up.
    if (number != EWOULDBLOCK || (flags & O_NONBLOCK) == 0) {
      throw file_failure(path_, "cannot be opened", number);
    }
    flags &= ~O_NONBLOCK;
  }
}

// One page stands for its neighbours, and a wrong guess costs only time. For a file that the user
// neither owns nor may write, Linux calls every page cached.
bool copy_file::is_cached(std::uint64_t offset) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  {
    const std::lock_guard lock(mutex_);
    if (mapping_ == nullptr) {
      const auto bytes = static_cast<std::size_t>(status_of(descriptor_).st_size);
      mapping_ = mmap(nullptr, bytes, PROT_NONE, MAP_SHARED, descriptor_, 0);
      if (mapping_ != MAP_FAILED) mapped_bytes_ = bytes;
    }
  }
  unsigned char answer = 1;
  if (offset < mapped_bytes_) {
    mincore(static_cast<std::byte*>(mapping_) + offset / page * page, 1, &answer);
  }
  return (answer & 1U) != 0;
}

bool copy_file::open_directly() {
  const std::lock_guard lock(mutex_);
  if (direct_descriptor_ < 0 && may_read_directly_) {
    direct_descriptor_ = ::open(path_.c_str(), O_RDONLY | O_DIRECT | common_flags);
    // The path may lead to another file by now.
    const struct stat first = status_of(descriptor_);
    const struct stat second = status_of(direct_descriptor_);
    may_read_directly_ = first.st_dev == second.st_dev && first.st_ino == second.st_ino;
  }
  return may_read_directly_;
}

std::size_t copy_file::read_directly(std::byte* to, std::uint64_t offset, std::size_t bytes) {
  const std::size_t head = offset % file_block_bytes;
  const ssize_t count =
      pread(direct_descriptor_, to - head, round_up(head + bytes, file_block_bytes),
            static_cast<off_t>(offset - head));
  // As when the disk has larger blocks, or the kernel cannot reach this kind of pinned memory.
  if (count < 0) may_read_directly_ = false;
  return std::cmp_greater(count, head) ? std::min(static_cast<std::size_t>(count) - head, bytes)
                                       : 0;
}

int copy_file::count_moved(std::size_t bytes) {
  return bytes_left_.fetch_sub(bytes, std::memory_order_acq_rel) == bytes ? close() : 0;
}

int copy_file::close() {
  if (mapped_bytes_ != 0) munmap(mapping_, std::exchange(mapped_bytes_, 0));
  if (direct_descriptor_ >= 0) ::close(std::exchange(direct_descriptor_, -1));
  if (descriptor_ < 0 || ::close(std::exchange(descriptor_, -1)) == 0) return 0;
  return errno != EINTR ? errno : 0;
}

}  // namespace sluice::detail
