#include "transfer/file_ends.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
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

std::uint64_t checked_end(const file_range& range, std::size_t bytes) {
  if (range.path().find('\0') != std::string::npos) {
    throw error(errc::invalid_argument, "the path of its file has a null character");
  }
  if (bytes > INT64_MAX || range.offset() > INT64_MAX - bytes) {
    refuse_range(range.path(), "ends at an offset that overflows");
  }
  return range.offset() + bytes;
}

// Returns the file's size. One that is read must reach to `end`.
std::uint64_t checked_size(const std::string& path, bool is_read, std::uint64_t end) {
  struct stat found{};
  if (stat(path.c_str(), &found) != 0) {
    const int number = errno;
    if (is_read || number != ENOENT) refuse_file(path, "cannot be opened", number);
    const std::size_t slash = path.rfind('/');
    if (slash != std::string::npos && stat(path.substr(0, slash + 1).c_str(), &found) != 0) {
      refuse_file(path, "cannot be made", number);
    }
    return 0;
  }
  if (!S_ISREG(found.st_mode)) {
    refuse_file(path, "is no regular file", S_ISDIR(found.st_mode) ? EISDIR : 0);
  }
  const auto size = static_cast<std::uint64_t>(found.st_size);
  if (is_read && size < end) {
    refuse_file(path, "is short: it has " + std::to_string(size) + " bytes, and " +
                          std::to_string(end) + " are needed");
  }
  return size;
}

}  // namespace

void file_ends::add(const file_range& range, box_copy box) {
  if (range.bytes().value_or(box.bytes()) != box.bytes()) {
    refuse_range(range.path(), "has " + std::to_string(range.bytes().value_or(0)) +
                                   " bytes, and the other end " + std::to_string(box.bytes()));
  }
  const std::uint64_t end = checked_end(range, box.bytes());
  if (box.bytes() == 0) return;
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
    checked_size(known.file->path(), request_.way == copy_direction::to_device, end);
  }
}

std::size_t checked_bytes(const file_range& range, access mode, std::size_t element_bytes) {
  if (!reads(mode) && !range.bytes()) refuse_range(range.path(), "is an output, and has no length");
  const std::uint64_t end = checked_end(range, range.bytes().value_or(0));
  const std::uint64_t size = checked_size(range.path(), reads(mode), end);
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
