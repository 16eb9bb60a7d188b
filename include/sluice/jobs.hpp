#pragma once

// The runtime with its jobs, futures, buffers and copies. It compiles sooner than sluice.hpp,
// since it leaves out job sets, tiles, items, the other kinds of memory and most standard headers.

#include "sluice/macros.hpp"

// An older compiler has had its one error from macros.hpp.
#if __cplusplus > 201703L
#define SLUICE_IN_JOBS_HPP
#include "sluice/runtime.hpp"
#undef SLUICE_IN_JOBS_HPP
#endif
