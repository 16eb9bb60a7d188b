// Stands in for the CUDA back end in a build without the toolkit's headers.

#include "driver/cuda/cuda_driver.hpp"

#include <memory>

namespace sluice::detail {

void find_cuda_functions_with(cuda_look_up /*look_up*/) {}

gpu_census find_gpus() { return {.why_none = "Sluice was built without a CUDA toolkit"}; }

std::shared_ptr<driver> open_cuda_driver(const cuda_choice& /*choice*/) {
  throw error(errc::no_device, find_gpus().why_none);
}

}  // namespace sluice::detail
