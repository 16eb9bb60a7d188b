// Where mirrored arrays and managed buffers enter the compiled library.

#include <memory>

#include "runtime/runtime_state.hpp"
#include "sluice/managed.hpp"
#include "sluice/runtime.hpp"
#include "transfer/managed_memory.hpp"
#include "transfer/mirror.hpp"

namespace sluice::detail {

block allocate_managed_block(runtime& gpu, std::size_t bytes) {
  return make_managed_block(*gpu.state().shared, bytes);
}

mirror_range::mirror_range(runtime& gpu, std::size_t bytes)
    : mirror_(std::make_shared<mirror>(*gpu.state().shared, bytes)), bytes_(bytes) {}

mirror_range mirror_range::part(std::size_t offset, std::size_t bytes) const {
  checked();
  if (offset > bytes_ || bytes > bytes_ - offset) {
    throw error(errc::invalid_argument, "those elements do not lie within the mirrored array");
  }
  mirror_range result = *this;
  result.offset_ += offset;
  result.bytes_ = bytes;
  return result;
}

void* mirror_range::open_on_host(access mode) const {
  return checked().open_on_host({offset_, offset_ + bytes_}, mode);
}

argument mirror_range::describe(access mode) const {
  return checked().describe({offset_, offset_ + bytes_}, mode);
}

std::shared_ptr<void> mirror_range::enrol(job& record, access mode) const {
  return checked().enrol(record, {offset_, offset_ + bytes_}, mode);
}

void mirror_range::wait() const { checked().wait(); }

mirror_traffic mirror_range::traffic() const { return checked().traffic(); }

mirror& mirror_range::checked() const {
  if (!mirror_) {
    throw error(errc::invalid_argument, "the mirrored array was never made, or was moved from");
  }
  return *mirror_;
}

}  // namespace sluice::detail
