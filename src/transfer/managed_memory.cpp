#include "transfer/managed_memory.hpp"

#include <memory>
#include <string>

#include "system/byte_text.hpp"
#include "transfer/quiet_moment.hpp"

namespace sluice::detail {
namespace {

// The driver grants managed memory that the GPU could never hold, and counts it as used only once
// it is there. So the budget keeps the sum.
demand take_share(scheduler& owner, std::size_t bytes) {
  std::size_t free_bytes = 0;
  const status result = owner.device().driver().free_memory(free_bytes);
  if (result != status::ok) throw owner.device().call_failed(result, "asking for the free memory");
  const demand share = bytes_demand(memory_kind::device, bytes);
  if (bytes <= free_bytes && owner.device().limits().try_take_first(share)) return share;
  if (owner.options().oversubscribe_managed) return {};
  const budget& limits = owner.device().limits();
  throw error(errc::out_of_memory,
              "a managed buffer of " + byte_text(bytes) + " is refused: the GPU has " +
                  byte_text(free_bytes) + " free, and the device budget " +
                  byte_text(limits.limit().device_bytes - limits.current().used.device_bytes) +
                  "; runtime_options::oversubscribe_managed allows more");
}

}  // namespace

block make_managed_block(scheduler& owner, std::size_t bytes) {
  owner.refuse_if_forked();
  if (owner.device().is_lost()) throw error(owner.device().loss());
  if (bytes == overflowed) {
    throw error(errc::invalid_argument, "a managed buffer's size in bytes overflows");
  }
  if (bytes == 0) return {};
  const bound_thread bound(owner.device().driver());
  const demand share = take_share(owner, bytes);
  void* memory = nullptr;
  if (const status result = owner.device().driver().allocate_managed(bytes, memory);
      result != status::ok) {
    owner.device().limits().give(share);
    throw owner.device().call_failed(
        result, "making managed memory",
        result == status::out_of_memory ? errc::out_of_memory : errc::driver_error);
  }
  const auto release = [kept = owner.shared_from_this(), share](void* unused) {
    if (kept->device().is_forked() || driver_is_unloading()) return;
    // Nothing uses it now, so the driver may evict it for whoever takes the share next.
    kept->device().limits().give(share);
    when_quiet(*kept, long_patience, [kept, unused] {
      const bound_thread releasing(kept->device().driver());
      kept->device().driver().release_managed(unused);
    });
  };
  return {std::shared_ptr<void>(memory, release), owner.device().id()};
}

}  // namespace sluice::detail
