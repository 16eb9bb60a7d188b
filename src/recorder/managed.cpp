#include "recorder/managed.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <limits>

#include "trace/capability.hpp"
#include "trace/events.hpp"

namespace sluice::recorder {
namespace {

using trace::copy_direction;
using trace::migration_cause;

// Later versions of CUPTI only add fields to its end.
using counter_activity = CUpti_ActivityUnifiedMemoryCounter2;

migration_cause cause_of(std::uint32_t flags) {
  switch (flags) {
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_USER:
      return migration_cause::user_prefetch;
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_COHERENCE:
      return migration_cause::fault;
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_PREFETCH:
      return migration_cause::driver_prefetch;
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_EVICTION:
      return migration_cause::eviction;
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_ACCESS_COUNTERS:
      return migration_cause::access_counters;
    default:
      return migration_cause::unknown;
  }
}

format::migration_record migration_of(const counter_activity& counter, copy_direction direction) {
  const std::uint32_t gpu = direction == copy_direction::to_host ? counter.srcId : counter.dstId;
  return {.begin = static_cast<std::int64_t>(counter.start),
          .end = static_cast<std::int64_t>(std::max(counter.start, counter.end)),
          .address = counter.address,
          .bytes = counter.value,
          .device = static_cast<std::uint8_t>(gpu),
          .direction = static_cast<std::uint8_t>(direction),
          .cause = static_cast<std::uint8_t>(cause_of(counter.flags))};
}

format::page_fault_record fault_of(const counter_activity& counter, trace::processor side) {
  const auto begin = static_cast<std::int64_t>(counter.start);
  format::page_fault_record fault{.begin = begin,
                                  .end = begin,
                                  .address = counter.address,
                                  .count = 1,
                                  .side = static_cast<std::uint8_t>(side)};
  // A CPU fault's value is a program counter, and its end and source mean nothing.
  if (side == trace::processor::cpu) return fault;
  fault.end = static_cast<std::int64_t>(std::max(counter.start, counter.end));
  fault.count = static_cast<std::uint32_t>(
      std::min<std::uint64_t>(counter.value, std::numeric_limits<std::uint32_t>::max()));
  fault.device = static_cast<std::uint8_t>(counter.srcId);
  return fault;
}

std::array<CUpti_ActivityUnifiedMemoryCounterConfig, 5> wanted_counters() {
  const auto on = [](CUpti_ActivityUnifiedMemoryCounterKind kind) {
    return CUpti_ActivityUnifiedMemoryCounterConfig{
        CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES, kind, 0, 1};
  };
  return {on(CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD),
          on(CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH),
          on(CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOD),
          on(CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_CPU_PAGE_FAULT_COUNT),
          on(CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT)};
}

}  // namespace

void start_managed_counters(const cupti_api& cupti, live_file& file) {
  using trace::capability;
  const auto configure = reinterpret_cast<decltype(&cuptiActivityConfigureUnifiedMemoryCounter)>(
      dlsym(cupti.library, "cuptiActivityConfigureUnifiedMemoryCounter"));
  auto counters = wanted_counters();
  CUptiResult result = configure == nullptr ? CUPTI_ERROR_NOT_SUPPORTED
                                            : configure(counters.data(), counters.size());
  if (result == CUPTI_SUCCESS)
    result = cupti.enable_activity(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER);
  if (result == CUPTI_SUCCESS) {
    constexpr trace::capability_set observed{capability::migrations, capability::cpu_faults,
                                             capability::gpu_faults};
    return file.add(format::observed_record{observed.bits()});
  }
  file.add(format::gap_record{},
           "CUPTI gives no Unified Memory counters here: " + cupti.describe(result));
}

void append_managed(live_file& file, block_ref& block, const CUpti_Activity& record) {
  const auto& counter = reinterpret_cast<const counter_activity&>(record);
  if (counter.start == 0) return;
  switch (counter.counterKind) {
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD:
      append(file, block, migration_of(counter, copy_direction::to_device));
      break;
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH:
      append(file, block, migration_of(counter, copy_direction::to_host));
      break;
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOD:
      append(file, block, migration_of(counter, copy_direction::between_devices));
      break;
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_CPU_PAGE_FAULT_COUNT:
      append(file, block, fault_of(counter, trace::processor::cpu));
      break;
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT:
      append(file, block, fault_of(counter, trace::processor::gpu));
      break;
    default:
      break;
  }
}

}  // namespace sluice::recorder
