#pragma once

// The whole C++ API, apart from the adapters, which need CUDA's headers.

#include "sluice/macros.hpp"

// An older compiler has had its one error from macros.hpp.
#if __cplusplus > 201703L
// Programs may count on getting these from here.
#include <chrono>
#include <functional>
#include <iterator>
#include <memory>
#include <ranges>

#include "sluice/arguments.hpp"
#include "sluice/buffer.hpp"
#include "sluice/copy.hpp"
#include "sluice/error.hpp"
#include "sluice/file.hpp"
#include "sluice/fork.hpp"
#include "sluice/future.hpp"
#include "sluice/items.hpp"
#include "sluice/job_context.hpp"
#include "sluice/job_forms.hpp"
#include "sluice/job_set.hpp"
#include "sluice/lanes.hpp"
#include "sluice/local_rank.hpp"
#include "sluice/managed.hpp"
#include "sluice/mirrored.hpp"
#include "sluice/pinning.hpp"
#include "sluice/runtime.hpp"
#include "sluice/signal_guard.hpp"
#include "sluice/span.hpp"
#include "sluice/tiles.hpp"
#include "sluice/views.hpp"
#endif
