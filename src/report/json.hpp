#pragma once

#include <string>

#include "analysis/compare/comparison.hpp"
#include "analysis/diagnosis.hpp"

namespace sluice::report {

inline constexpr int json_schema = 1;

/// The report that docs/reports.md describes, in ASCII, with a final newline.
[[nodiscard]] std::string to_json(const analysis::diagnosis& result);

/// The comparison that docs/reports.md describes, in the same way.
[[nodiscard]] std::string to_json(std::span<const analysis::change> changes,
                                  const analysis::pace& sides, bool complete);

}  // namespace sluice::report
