#include "recorder/kernels.hpp"

namespace sluice::recorder {
namespace {

constexpr std::size_t most_kernels = 16'384;
constexpr std::size_t most_allocations = 1'000'000;
// Too few allocations for a leak.
constexpr std::uint64_t few_allocations = 8;

// Launches are searched closely while memory grows, and ever more seldom once it has stopped. The
// strides are prime, so that they do not fall in step with a loop.
bool is_searched(std::uint64_t launches_since_growth) {
  return launches_since_growth <= 256 ||
         (launches_since_growth <= 4096 ? launches_since_growth % 17
                                        : launches_since_growth % 131) == 0;
}

}  // namespace

[[gnu::hot]] kernel_info& kernel_watcher::find(void* kernel, const char* symbol,
                                               kernel_cache& known) {
  const std::uint64_t generation = generation_.load(std::memory_order_relaxed);
  if (known.generation != generation || known.kernels.size() > most_kernels) known.kernels.clear();
  known.generation = generation;
  kernel_info& info = known.kernels[reinterpret_cast<std::uintptr_t>(kernel)];
  if (info.name == 0 && symbol != nullptr) info.name = names_->string(symbol);
  return info;
}

void kernel_watcher::allocated(std::uint64_t address, std::uint64_t bytes) {
  if (address == 0 || bytes == 0) return;
  const std::lock_guard lock{mutex_};
  if (live_.size() == most_allocations) return;
  const std::uint64_t number = made_.fetch_add(1, std::memory_order_relaxed) + 1;
  live_[address] = {bytes, number, number + 1};
  live_count_.store(live_.size(), std::memory_order_relaxed);
}

void kernel_watcher::released(std::uint64_t address) {
  const std::lock_guard lock{mutex_};
  live_.erase(address);
  live_count_.store(live_.size(), std::memory_order_relaxed);
}

std::vector<std::uint32_t> kernel_watcher::parameter_bytes(void* kernel) const {
  // A launch takes either kind of handle, and each query refuses the other kind.
  for (const auto query : {driver_->function_parameter, driver_->kernel_parameter}) {
    std::vector<std::uint32_t> sizes;
    std::size_t offset = 0;
    std::size_t bytes = 0;
    while (query != nullptr && query(kernel, sizes.size(), &offset, &bytes) == CUDA_SUCCESS) {
      sizes.push_back(static_cast<std::uint32_t>(bytes));
    }
    if (!sizes.empty()) return sizes;
  }
  return {};
}

[[gnu::hot]] bool kernel_watcher::launched(void* kernel, void* const* parameters,
                                           trace::time_ns time, kernel_cache& known) {
  kernel_info& info = find(kernel, nullptr, known);
  if (count_launch(parameters, known)) search(kernel, info, parameters, time);
  return !std::exchange(info.was_launched, true);
}

[[gnu::hot]] bool kernel_watcher::count_launch(void* const* parameters,
                                               kernel_cache& known) const noexcept {
  if (parameters == nullptr || live_count_.load(std::memory_order_relaxed) < few_allocations) {
    return false;
  }
  const std::uint64_t made = made_.load(std::memory_order_relaxed);
  known.launches_since = known.allocations_seen == made ? known.launches_since + 1 : 0;
  known.allocations_seen = made;
  return is_searched(known.launches_since);
}

[[gnu::hot]] trace::string_id kernel_watcher::name_if_routine(void* kernel,
                                                              kernel_cache& known) const noexcept {
  const kernel_info* const info = known.kernels.find(reinterpret_cast<std::uintptr_t>(kernel));
  if (info == nullptr || !info->was_launched || info->name == 0 ||
      known.generation != generation_.load(std::memory_order_relaxed)) [[unlikely]] {
    return 0;
  }
  if (live_count_.load(std::memory_order_relaxed) < few_allocations) return info->name;
  if (known.allocations_seen != made_.load(std::memory_order_relaxed) ||
      is_searched(known.launches_since + 1)) [[unlikely]] {
    return 0;
  }
  return info->name;
}

void kernel_watcher::search(void* kernel, kernel_info& info, void* const* parameters,
                            trace::time_ns time) {
  if (!info.parameter_bytes) info.parameter_bytes = parameter_bytes(kernel);
  const std::lock_guard lock{mutex_};
  for (const std::uint32_t bytes : *info.parameter_bytes) {
    const auto* value = static_cast<const char*>(*parameters++);
    for (std::size_t at = 0; value != nullptr && at + sizeof(void*) <= bytes; at += sizeof(void*)) {
      std::uint64_t word = 0;
      std::memcpy(&word, value + at, sizeof word);
      note_use(word, time);
    }
  }
}

void kernel_watcher::touched(std::uint64_t address, trace::time_ns time) {
  const std::lock_guard lock{mutex_};
  note_use(address, time);
}

void kernel_watcher::note_use(std::uint64_t pointer, trace::time_ns time) {
  if (live_.empty() || pointer < live_.begin()->first) return;
  auto& [address, held] = *std::prev(live_.upper_bound(pointer));
  const std::uint64_t made = made_.load(std::memory_order_relaxed);
  if (pointer - address >= held.bytes || made < held.next_reported) return;
  // Each record waits for twice the age, so an allocation gets few however often it is used.
  held.next_reported = made + (made - held.number);
  file_->add(format::use_record{time, address});
}

}  // namespace sluice::recorder
