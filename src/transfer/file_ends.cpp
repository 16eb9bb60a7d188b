#include "transfer/file_ends.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <string>

#include "sluice/detail/copy_ends.hpp"

namespace sluice::detail {
namespace {

[[noreturn]] void refuse_range(const std::string& path, const std::string& why) {
  throw error(errc::invalid_argument, "its range of the file \"" + path + "\" " + why);
}

[[noreturn]] void refuse_file(const std::string& path, const std::string& problem, int number = 0) {
  const error failure = file_failure(path, problem, number);
  throw error(failure.code(), std::string(failure.what()) + "; no byte has moved",
              {.cause = failure.cause()});
}

[[noreturn]] void refuse_for_errno(const std::string& path, const char* problem) {
  const int number = errno;
  refuse_file(path, problem, number);
}

std::uint64_t checked_end(const file_range& range, std::size_t bytes) {
  if (range.path().find('\0') != std::string::npos) {
    throw error(errc::invalid_argument, "the path of its file has a null character");
  }
  if (bytes > INT64_MAX || range.offset() > INT64_MAX - bytes) {
    refuse_range(range.path(), "ends at an offset that overflows");
  }
  return range.offset() + bytes;
}

// One that is read must reach to `end`. One that is only written may be missing, and is then empty.
struct stat checked_status(const std::string& path, access mode, std::uint64_t end) {
  const auto is_writable = [](const std::string& which) {
    return faccessat(AT_FDCWD, which.c_str(), W_OK, AT_EACCESS) == 0;
  };
  struct stat found{};
  if (stat(path.c_str(), &found) != 0) {
    if (reads(mode) || errno != ENOENT) refuse_for_errno(path, "cannot be opened");
    if (!is_writable(path.substr(0, path.rfind('/') + 1))) refuse_for_errno(path, "cannot be made");
    return {};
  }
  if (!S_ISREG(found.st_mode)) {
    refuse_file(path, "is no regular file", S_ISDIR(found.st_mode) ? EISDIR : 0);
  }
  if (writes(mode) && !is_writable(path)) refuse_for_errno(path, "cannot be written");
  const auto size = static_cast<std::uint64_t>(found.st_size);
  if (reads(mode) && size < end) {
    refuse_file(path, "is short: it has " + std::to_string(size) + " bytes, and " +
                          std::to_string(end) + " are needed");
  }
  return found;
}

}  // namespace

std::string absolute_path(const std::string& path) {
  std::error_code failed;
  const std::filesystem::path whole = std::filesystem::absolute(path, failed);
  return failed ? path : whole.string();
}

void file_ends::add(const file_range& range, box_copy box) {
  if (range.bytes().value_or(box.bytes()) != box.bytes()) {
    refuse_range(range.path(), "has " + std::to_string(range.bytes().value_or(0)) +
                                   " bytes, and the other end " + std::to_string(box.bytes()));
  }
  const std::uint64_t end = checked_end(range, box.bytes());
  if (box.bytes() == 0) return;
  if (const std::optional<file_identity> before = range.found_as) {
    const struct stat now = checked_status(range.path(), access::inout, end);
    if (now.st_dev != before->device || now.st_ino != before->inode) {
      refuse_file(range.path(), "has been replaced since the job found it");
    }
  }
  use& known = by_path_[range.path()];
  if (!known.file) known.file = std::make_shared<copy_file>(range.path());
  if (range.keeps_cached()) known.file->keep_cached();
  known.file->expect(box.bytes());
  known.stretches.emplace_back(range.offset(), end);
  request_.add(box, {known.file, range.offset()});
}

void file_ends::check_overlap() {
  if (request_.way != copy_direction::to_host) return;
  for (auto& [path, known] : by_path_) {
    std::ranges::sort(known.stretches);
    const auto clash = [](const auto& one, const auto& next) { return next.first < one.second; };
    if (std::ranges::adjacent_find(known.stretches, clash) != known.stretches.end()) {
      refuse_range(known.file->path(), "overlaps another that it writes");
    }
  }
}

void file_ends::check_files() const {
  for (const auto& [path, known] : by_path_) {
    std::uint64_t end = 0;
    for (const auto& each : known.stretches) end = std::max(end, each.second);
    checked_status(known.file->path(),
                   request_.way == copy_direction::to_device ? access::in : access::out, end);
  }
}

std::size_t checked_bytes(const file_range& range, access mode, std::size_t element_bytes) {
  if (!reads(mode) && !range.bytes()) refuse_range(range.path(), "is an output, and has no length");
  const std::uint64_t end = checked_end(range, range.bytes().value_or(0));
  const struct stat found = checked_status(range.path(), mode, end);
  if (mode == access::inout) range.found_as = {found.st_dev, found.st_ino};
  const auto size = static_cast<std::uint64_t>(found.st_size);
  const std::size_t bytes = range.bytes().value_or(size - range.offset());
  if (bytes % element_bytes != 0) {
    refuse_range(range.path(), "has " + std::to_string(bytes) +
                                   " bytes, which is no whole number of elements of " +
                                   std::to_string(element_bytes));
  }
  return bytes;
}

copy_end adopt_file(copy_order& order, const file_range& range, extent shape) {
  const auto kept = std::make_shared<file_range>(range);
  order.kept.push_back(kept);
  return {.shape = shape, .file = kept.get()};
}

}  // namespace sluice::detail
