#pragma once

#include <cstddef>
#include <functional>

#include "executor/worker_pool.hpp"

namespace sluice::detail {

/// Calls `body` once for each index below `count`, on the calling thread and on those of up to
/// `helpers` workers that come in time. It waits only for calls that have begun, so any thread may
/// use it. `body` must not throw.
void parallel_for(worker_pool& workers, std::size_t helpers, std::size_t count,
                  const std::function<void(std::size_t)>& body);

}  // namespace sluice::detail
