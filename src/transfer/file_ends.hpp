#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "copy/copy_request.hpp"
#include "sluice/file.hpp"

namespace sluice::detail {

/// Adds the pieces whose other end is a file to a request, so that those of one path share a
/// copy_file. The ranges must outlive it.
class file_ends {
 public:
  /// The request has its direction.
  explicit file_ends(copy_request& request) : request_(request) {}

  /// Of `box`, only the shape and the device's side count. Throws errc::invalid_argument.
  void add(const file_range& range, box_copy box);
  /// Throws errc::invalid_argument if a byte of a file would be written twice.
  void check_overlap();
  /// Looks at each file once. Throws errc::file_error if one is missing, short or no regular file.
  void check_files() const;

 private:
  struct use {
    std::shared_ptr<copy_file> file;
    std::vector<std::pair<std::uint64_t, std::uint64_t>> stretches;  // Begin and end.
  };

  copy_request& request_;
  std::map<std::string_view, use> by_path_;
};

}  // namespace sluice::detail
