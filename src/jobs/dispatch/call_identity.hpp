#pragma once

#include <span>
#include <string>

#include "sluice/detail/identity.hpp"
#include "sluice/detail/job.hpp"

namespace sluice::detail {

/// Whether the argument lies where the caller keeps it, and not in memory that is the job's alone.
inline bool stays_in_place(const argument& each) {
  return each.way == route::none && (!each.is_owned || is_managed(each.where));
}

/// Sets `identity` to bytes that two jobs have in common only if their functions would enqueue the
/// same work, but for where their own memory is. The routes in `given` have been chosen.
inline void write_call_identity(job& record, std::span<const argument> given,
                                std::string& identity) {
  identity.clear();
  append_identity(identity, static_cast<const void*>(record.kind));
  record.write_identity(identity);
  for (const argument& each : given) {
    if (each.where == place::value) continue;
    append_identity(identity, each.bytes);
    append_identity(identity, each.way);
    append_identity(identity, each.bytes != 0 && stays_in_place(each) ? each.data : nullptr);
  }
}

}  // namespace sluice::detail
