// The way in for other profilers' files, which are recognised by their content.
#pragma once

#include <filesystem>
#include <vector>

#include "import/byte_stream.hpp"
#include "import/errors.hpp"

namespace sluice::import {

/// The runs in a profile, at least one, each in order and with no `origin` yet. `file` names a
/// regular file that has the same bytes as `input`, or is empty; with it, a database is not copied.
/// Gzip must have been undone.
/// Throws unknown_format for what is no profile, and input_error for one that cannot be read.
[[nodiscard]] std::vector<trace::run> read_profile(byte_stream input,
                                                   const std::filesystem::path& file = {});

}  // namespace sluice::import
