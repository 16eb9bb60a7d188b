#pragma once

#include "driver/driver.hpp"

namespace sluice::detail {

/// driver::end_capture() for CUDA. The thread must be bound.
status end_cuda_capture(stream_handle stream, graph_handle* graph);

}  // namespace sluice::detail
