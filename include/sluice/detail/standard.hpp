#pragma once

// std::chrono's clocks, std::function and the concepts of ranges. Their standard headers bring
// streams, algorithms and views along, which nvcc then parses three times for each file. For
// jobs.hpp, libstdc++ has the parts that are needed in headers of their own. Programs that include
// any other header may rely on the whole.

#include <span>

#include "sluice/detail/shared_owner.hpp"

#if defined(SLUICE_IN_JOBS_HPP) && defined(__GLIBCXX__) && __has_include(<bits/chrono.h>)
#include <bits/chrono.h>
#include <bits/ranges_base.h>
#include <bits/std_function.h>
#else
#include <chrono>
#include <functional>
#include <memory>
#include <ranges>
#endif
