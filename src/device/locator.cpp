#include "device/locator.hpp"

#include <string>

namespace sluice::detail {

[[gnu::hot]] const memory_region& locator::find(std::uintptr_t address) {
  if (last_.holds(address)) return last_;
  const status result = device_.driver().locate(reinterpret_cast<const void*>(address), last_);
  if (result != status::ok) throw device_.call_failed(result, "looking up an address");
  return last_;
}

[[gnu::hot]] void locator::check_place(const box_copy& box, const box_side& side, bool is_on_device,
                                       const char* role) {
  const auto require = [role](bool holds, const char* otherwise) {
    if (!holds) throw error(errc::invalid_argument, std::string("its ") + role + " " + otherwise);
  };
  if (is_on_device && !device_.can_locate_device_memory()) return;
  const memory_region& region = find(number_of(side.data));
  if (!is_on_device) {
    require(region.type != memory_type::device,
            "is device memory, given as host memory; use a device_span or device_view");
    return;
  }
  require(region.type == memory_type::device || region.type == memory_type::managed,
          "is given as device memory, but is a host pointer or was freed");
  require(region.type != memory_type::device || region.device == device_.id(),
          "is memory of another device");
  // Also where another allocation follows at once, which it would overwrite.
  require(box.end_of(side) <= region.end, "reaches past the end of its device memory");
}

}  // namespace sluice::detail
