#include "sluice/detail/shared_owner.hpp"

#include <memory>

namespace sluice::detail {
namespace {

using any_pointer = std::shared_ptr<void>;
static_assert(sizeof(any_pointer) <= 2 * sizeof(void*) && alignof(any_pointer) <= alignof(void*));

any_pointer& pointer_in(std::byte* storage) {
  return *std::launder(reinterpret_cast<any_pointer*>(storage));
}

}  // namespace

untyped_owner::untyped_owner() noexcept : untyped_owner(any_pointer()) {}

untyped_owner::untyped_owner(void* object, void (*destroy)(void*))
    : untyped_owner(any_pointer(object, destroy)) {}

untyped_owner::untyped_owner(const untyped_owner& other) noexcept
    : untyped_owner(pointer_in(const_cast<std::byte*>(other.storage_))) {}

untyped_owner::untyped_owner(untyped_owner&& other) noexcept
    : untyped_owner(std::move(pointer_in(other.storage_))) {
  other.object_ = nullptr;
}

untyped_owner& untyped_owner::operator=(untyped_owner other) noexcept {
  std::swap(object_, other.object_);
  pointer_in(storage_).swap(pointer_in(other.storage_));
  return *this;
}

[[gnu::hot]] untyped_owner::~untyped_owner() { std::destroy_at(&pointer_in(storage_)); }

}  // namespace sluice::detail
