#include "dropin/staging.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "copy/stream_copier.hpp"
#include "driver/cuda/cuda_driver.hpp"
#include "dropin/page_filler.hpp"
#include "dropin/process.hpp"
#include "dropin/real_driver.hpp"
#include "dropin/statistics.hpp"
#include "dropin/trimmer.hpp"
#include "system/limits.hpp"
#include "system/placement.hpp"

namespace sluice::dropin {
namespace {

// Making the threads and the pinned memory takes about as long as the driver needs for this much,
// so a program that copies less is left alone.
constexpr std::size_t bytes_worth_starting = std::size_t{32} << 20;
// A small download that waits its turn in the driver takes as long as a copy of this much.
constexpr std::size_t least_counted_bytes = std::size_t{1} << 20;
constexpr std::size_t most_staging_bytes = std::size_t{256} << 20;
constexpr unsigned most_threads = 8;

unsigned ranks_on_this_machine() {
  // Innermost launcher first. Slurm's value, such as "4(x2)", starts with the first node's count.
  for (const char* name : {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                           "MV2_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"}) {
    const char* const text = std::getenv(name);
    const long ranks = text != nullptr ? std::strtol(text, nullptr, 10) : 0;
    if (ranks > 0) return static_cast<unsigned>(std::min(ranks, 4096L));
  }
  return 1;
}

/// The caller counts as one.
unsigned staging_threads() {
  const unsigned usable = detail::usable_cores();
  const unsigned ranks = ranks_on_this_machine();
  // A launcher that binds each rank to cores of its own has shared them out already.
  const bool is_bound =
      detail::allowed_cores().size() * ranks <= std::thread::hardware_concurrency();
  return std::min(is_bound ? usable : usable / ranks, most_threads);
}

struct engine {
  engine(CUcontext context, unsigned threads)
      : device(detail::open_cuda_driver({.context = context}),
               {.pinned_budget_bytes = most_staging_bytes}),
        copier(device, {.transfer_threads = threads}) {}

  detail::device_context device;
  detail::stream_copier copier;
};

struct staging_state {
  std::shared_ptr<engine> running;
  std::size_t bytes_left_to_driver = 0;
  detail::instant last_used{};
};

struct staging_table {
  std::mutex mutex;  // Guards these two, and is not held while an engine starts or stops.
  std::map<CUcontext, staging_state> states;
  std::vector<std::shared_ptr<engine>> abandoned;
};

template <class Action>
auto with_state(CUcontext context, Action action) {
  auto& table = immortal<staging_table>();
  const std::lock_guard lock(table.mutex);
  return action(table.states[context]);
}

std::shared_ptr<engine> start_engine(CUcontext context) {
  const unsigned threads = staging_threads();
  if (threads < 2 || !start_trimmer()) {
    note_obstacle(remedy::copies, "there is no second core or thread to stage on");
    return nullptr;
  }
  try {
    return std::make_shared<engine>(context, threads);
  } catch (const std::exception&) {
    note_obstacle(remedy::copies, "the copy engine could not start");
    return nullptr;
  }
}

std::shared_ptr<engine> engine_for(CUcontext context, std::size_t bytes) {
  bool is_worth_starting = false;
  std::shared_ptr<engine> found = with_state(context, [&](staging_state& state) {
    if (!state.running) state.bytes_left_to_driver += std::max(bytes, least_counted_bytes);
    is_worth_starting = state.bytes_left_to_driver >= bytes_worth_starting;
    if (is_worth_starting) state.bytes_left_to_driver = 0;
    return state.running;
  });
  if (found || !is_worth_starting) return found;
  found = start_engine(context);
  return with_state(context, [&](staging_state& state) {
    if (!state.running) state.running = found;
    return state.running;
  });
}

std::shared_ptr<engine> take_engine(CUcontext context) {
  auto& table = immortal<staging_table>();
  const std::lock_guard lock(table.mutex);
  const auto removed = table.states.extract(context);
  return removed ? removed.mapped().running : nullptr;
}

void note_use(CUcontext context) {
  with_state(context, [](staging_state& state) { state.last_used = detail::clock::now(); });
  wake_trimmer();
}

}  // namespace

bool fits_one_slot(const detail::box_copy& box) {
  constexpr std::size_t most_bytes = std::size_t{64} << 10;
  return box.width != 0 && box.width == box.bytes() && box.width <= most_bytes;
}

bool download_through_slot(const context_info& context, const detail::box_copy& box,
                           CUstream stream) {
  const std::shared_ptr<engine> found = engine_for(context.handle, box.bytes());
  if (!found) return false;
  const detail::bound_thread bound(found->device.driver());
  detail::staging_slot slot;
  if (!slot.reserve(found->device.memory(), box.width, box.width)) return false;
  slot.allocate();
  note_use(context.handle);
  if (slot.data() == nullptr ||
      found->device.driver().copy(slot.data(), box.from.data, box.width, stream) !=
          detail::status::ok ||
      driver().cuStreamSynchronize(stream) != CUDA_SUCCESS) {
    return false;
  }
  std::memcpy(box.to.data, slot.data(), box.width);
  return true;
}

bool copy_staged(const context_info& context, const detail::box_copy& box, bool is_upload,
                 CUstream stream) {
  const std::shared_ptr<engine> found = engine_for(context.handle, box.bytes());
  if (!found) return false;
  page_filler pages(detail::number_of(box.to.data), box.end_of(box.to));
  detail::write_notice before_writing;
  if (!is_upload && !has_gaps(box, box.to)) {
    before_writing = [&pages](const std::byte* to) { pages.keep_ahead_of(detail::number_of(to)); };
  }
  const std::optional<detail::status> result = found->copier.copy(
      box, is_upload ? detail::copy_direction::to_device : detail::copy_direction::to_host, stream,
      before_writing);
  note_use(context.handle);
  if (!result) note_obstacle(remedy::copies, "there was no pinned memory to stage in");
  return result == detail::status::ok;
}

bool is_staging_unused_since(CUcontext context, detail::instant time) {
  return with_state(context, [time](const staging_state& state) {
    return state.running && state.last_used < time;
  });
}

void trim_staging(CUcontext context, detail::instant time) {
  if (is_staging_unused_since(context, time)) close_staging_of(context);
}

// A copy that is under way holds the engine too, and stops it when it is done.
void close_staging_of(CUcontext context) { take_engine(context); }

void abandon_staging_of(CUcontext context) {
  if (std::shared_ptr<engine> left = take_engine(context)) {
    auto& table = immortal<staging_table>();
    const std::lock_guard lock(table.mutex);
    table.abandoned.push_back(std::move(left));
  }
}

}  // namespace sluice::dropin
