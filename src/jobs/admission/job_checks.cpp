#include "jobs/admission/job_checks.hpp"

#include <string>

#include "device/locator.hpp"
#include "jobs/dispatch/layout.hpp"
#include "jobs/dispatch/managed_arguments.hpp"

namespace sluice::detail {
namespace {

constexpr unsigned most_lanes = 1024;
constexpr unsigned most_shared_bytes = 32 << 10;

void check_rows(const dynamic_batch_options& options) {
  if (options.largest_batch == 0 || options.running_batches == 0 || options.pad_to == 0 ||
      options.longest_delay.count() < 0) {
    throw error(errc::invalid_argument,
                "its dynamic batch needs a largest_batch, running_batches and pad_to of at least "
                "1, and a longest_delay that is not negative");
  }
}

void locate_raw_pointer(device_context& device, argument& each) {
  if (each.data == nullptr || each.bytes == 0 || each.bytes == overflowed) return;
  const bound_thread bound(device.driver());
  locator regions(device);
  const memory_type type = regions.find(number_of(each.data)).type;
  if (type != memory_type::device && type != memory_type::managed) return;
  const box_copy whole = flat_box(each.data, each.data, each.bytes);
  regions.check_place(whole, whole.to, true, "argument");
  each.where = type == memory_type::device ? place::foreign_device : place::foreign_managed;
}

// A hint, so an update may be lost.
void raise_to(std::atomic<std::size_t>& most, std::size_t bytes) {
  if (bytes > most.load(std::memory_order_relaxed)) most.store(bytes, std::memory_order_relaxed);
}

}  // namespace

void check_batch(const device_context& device, const job_kind& kind, batch_shape shape) {
  if (shape.lanes == 0 || shape.lanes % 32 != 0 || shape.lanes > most_lanes ||
      shape.shared_bytes > most_shared_bytes) {
    throw error(errc::invalid_argument,
                "it asks for " + std::to_string(shape.lanes) + " lanes and " +
                    std::to_string(shape.shared_bytes) +
                    " shared bytes; lanes are a multiple of 32 from 32 to 1024, and shared "
                    "bytes at most 32768");
  }
  if (device.on_gpu() && kind.launch_batch == nullptr) {
    throw error(errc::unsupported,
                "its batch kernel was built without nvcc, so it cannot run on a GPU; build the "
                "file that submits it with nvcc, or choose back_end::host");
  }
}

void check_job(const job_services& services, job& record) {
  if (record.kind->form == job_form::batch)
    check_batch(services.device, *record.kind, record.shape);
  if (record.kind->takes_rows) check_rows(record.row_options());
  bool has_managed = false;
  for (std::size_t i = 0; i < record.arguments.size(); ++i) {
    argument& each = record.arguments[i];
    if (each.is_raw_pointer) locate_raw_pointer(services.device, each);
    has_managed = has_managed || is_managed(each.where);
    if (each.device != services.device.id() && each.device != any_device &&
        each.where == place::pinned) {
      each.where = place::host;
      each.device = any_device;
    }
    const bool is_null = each.data == nullptr && !each.is_new && each.where != place::scratch;
    const bool is_elsewhere = each.device != any_device && each.device != services.device.id();
    if (each.bytes == 0 || (!is_null && !is_elsewhere)) continue;
    throw error(errc::invalid_argument, "argument " + std::to_string(i + 1) +
                                            (is_null ? " is a null pointer with a size"
                                                     : " is a buffer of another device"));
  }
  if (has_managed) {
    check_managed(services.device, record.arguments, services.options.oversubscribe_managed);
  }
}

budget_request request_of(const job_kind& kind, std::span<argument> arguments,
                          budget_priority order) {
  const footprint size = plan_routes(arguments, kind, false);
  return {.wanted = size.alone(),
          .order = order,
          // A custom job returns nothing: its buffers go when it ends.
          .kept = kind.form == job_form::custom ? demand{} : size.new_buffers,
          .freed = size.consumed_buffers,
          .spare = {0, kind.history.nested_device_bytes.load(std::memory_order_relaxed),
                    kind.history.nested_pinned_bytes.load(std::memory_order_relaxed)}};
}

budget_request request_of(job& record) {
  return request_of(*record.kind, record.arguments, budget_priority_of(record));
}

void note_nested_demand(const job& outer, job& inner) {
  const demand wanted = request_of(inner).wanted;
  raise_to(outer.kind->history.nested_device_bytes, wanted.device_bytes);
  raise_to(outer.kind->history.nested_pinned_bytes, wanted.pinned_bytes);
}

}  // namespace sluice::detail
