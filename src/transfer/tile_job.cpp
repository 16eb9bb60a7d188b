// The job behind for_each_tile(). Each slot takes a tile through upload, kernel and download, and
// then takes the next tile. Each step is started by the thread that ended the one before.

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>

#include "device/locator.hpp"
#include "system/failure.hpp"
#include "transfer/bulk_mover.hpp"
#include "transfer/checks.hpp"
#include "transfer/progress_job.hpp"
#include "transfer/tile_plan.hpp"

namespace sluice::detail {
namespace {

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw error(errc::invalid_argument, otherwise);
}

box_side corner(box_side image, std::size_t x_bytes, std::size_t y) {
  image.data += y * image.row_pitch + x_bytes;
  return image;
}

// The kernel's error, with the tile in place of the job's label.
error tile_error(const tile_place& at, const job& kernel, const error& failed) {
  const std::string label = job_label(kernel);
  const std::string text = failed.what();
  return {failed.code(),
          "the tile at " + std::to_string(at.x) + ", " + std::to_string(at.y) +
              (text.starts_with(label) ? text.substr(label.size()) : ": " + text),
          {.driver_status = failed.driver_status(), .cause = failed.cause()}};
}

class tile_job final : public progress_job {
 public:
  tile_job(const job_options& options, tile_order order)
      : progress_job(options),
        order_(std::move(order)),
        row_bytes_(saturating_product(order_.to.shape.width, order_.out_bytes)),
        total_bytes_(saturating_product(row_bytes_, order_.to.shape.height)) {
    borrows = true;
    arguments = {&memory_argument_, 1};
  }

  void describe() override {
    const extent size = order_.to.shape;
    const tile_options& how = order_.how;
    require(size == order_.from.shape, "the shapes differ: its target has " + shape_text(size) +
                                           " pixels, and its source " +
                                           shape_text(order_.from.shape));
    require(size.depth == 1, "its images have a depth of " + std::to_string(size.depth) +
                                 ", and tiles are for images of depth 1");
    const extent tile = how.tile_shape.value_or(extent{1});
    require(tile.width != 0 && tile.height != 0 && tile.depth == 1,
            "its tile_shape is " + shape_text(tile) + ", and must have pixels and a depth of 1");
    to_ = checked_side(order_.to, order_.out_bytes, "target");
    from_ = checked_side(order_.from, order_.in_bytes, "source");
    if (total_bytes_ == 0) return;
    check_places();

    plan_ = plan_within_budget({size, how.halo, order_.in_bytes, order_.out_bytes});
    memory_argument_ = {nullptr, plan_.slots * plan_.slot_bytes(), access::out, place::device,
                        true};
  }

  void provide(output_source& source) override {
    memory_ = source.take(memory_kind::device, memory_argument_.bytes).memory;
    for (std::size_t i = 0; i < plan_.slots; ++i) {
      slots_.emplace_back(*this, static_cast<std::byte*>(memory_.get()) + i * plan_.slot_bytes());
    }
  }

  void begin() noexcept override {
    // One more, for this loop.
    active_ = slots_.size() + 1;
    for (slot& each : slots_) take_next_tile(each);
    leave();
  }

  bool interrupt(errc reason) noexcept override { return stop_.request(reason); }

  void conclude(bool /*succeeded*/) noexcept override {
    order_.function.reset();
    memory_.reset();
  }

  copy_progress progress() const noexcept override {
    return {valid_bytes_.load(std::memory_order_acquire), total_bytes_};
  }

 private:
  static constexpr std::size_t no_tile = SIZE_MAX;

  struct slot final : listener {
    slot(tile_job& whole, std::byte* given) : listener(false), of(whole), memory(given) {}
    void notify() noexcept override { of.on_kernel_ended(*this); }

    tile_job& of;
    std::byte* const memory;
    std::size_t index = no_tile;  // Guarded by the job's lock.
    tile_place at;
    job_handle kernel;
  };

  tile_plan plan_within_budget(const tiled_image& image) const {
    const tile_options& how = order_.how;
    const budget& limits = owner->device().limits();
    const std::size_t whole = limits.limit().device_bytes;
    if (how.device_bytes != 0)
      return plan_tiles(image, how.tile_shape, std::min(how.device_bytes, whole));
    // Buffers may hold most of the budget for good. But crumbs are not worth starting with.
    const std::size_t free = whole - limits.current().used.device_bytes;
    const std::size_t least = std::min(whole / 16, std::size_t{16} << 20);
    try {
      return plan_tiles(image, how.tile_shape, std::clamp(free, least, whole / 2));
    } catch (const error&) {
      return plan_tiles(image, how.tile_shape, whole);
    }
  }

  void check_places() const {
    const extent size = order_.to.shape;
    const box_copy target{to_, to_, row_bytes_, size.height};
    const box_copy source{from_, from_, size.width * order_.in_bytes, size.height};
    const bound_thread bound(owner->device().driver());
    locator regions(owner->device());
    regions.check_place(target, to_, false, "target");
    regions.check_place(source, from_, false, "source");
    const bool is_pixel_by_pixel =
        target == source && order_.how.halo.x == 0 && order_.how.halo.y == 0;
    require(is_pixel_by_pixel || !sides_overlap(target, source),
            "its target overlaps its source; only the very same image with no halo may");
  }

  void take_next_tile(slot& free) noexcept {
    if (owner->shutdown().is_abandoning()) stop_.request(errc::deadline_exceeded);
    bool has_tile = false;
    {
      const std::lock_guard lock(mutex_);
      free.index = no_tile;
      std::size_t finished = std::min(next_tile_, failed_tile_);
      for (const slot& each : slots_) finished = std::min(finished, each.index);
      valid_bytes_.store(plan_.whole_rows(finished) * row_bytes_, std::memory_order_release);
      has_tile = !cause_ && next_tile_ < plan_.count() &&
                 (next_tile_ + 1 == plan_.count() ? stop_.commit() : !stop_.is_requested());
      if (has_tile) {
        free.index = next_tile_++;
        free.at = plan_.place(free.index);
      }
    }
    if (!has_tile) {
      leave();
      return;
    }
    const tile_place& at = free.at;
    box_copy box{.from = corner(from_, (at.x - at.left) * order_.in_bytes, at.y - at.top),
                 .width = (at.left + at.width + at.right) * order_.in_bytes,
                 .rows = at.top + at.height + at.bottom};
    box.to = box.packed_at(free.memory);
    start_copy(free, box, copy_direction::to_device, &tile_job::start_kernel);
  }

  void start_kernel(slot& filled) noexcept {
    try {
      job_options options(name, site);
      options.high_priority(urgency == priority::high);
      filled.kernel = job_handle(order_.function->new_job(
          options, {filled.at, filled.memory, filled.memory + plan_.source_bytes, memory_}));
    } catch (...) {
      give_up(filled, current_error(errc::out_of_memory));
      return;
    }
    // It runs on this job's place in the budget, so neither a full budget nor a drain stops it.
    const job_handle kernel = filled.kernel;
    kernel.record().owner = owner;
    // Nested, since a job function may be waiting for this job, and cannot see its kernels.
    kernel.record().nesting.store(std::max(nesting.load(), 1U));
    owner->dispatching().place(kernel.record(), {});
    kernel.record().listen(filled);
  }

  void on_kernel_ended(slot& computed) noexcept {
    const job_handle kernel = std::move(computed.kernel);
    const tile_place& at = computed.at;
    try {
      if (kernel.record().failure) std::rethrow_exception(kernel.record().failure);
    } catch (const error& failed) {
      give_up(computed,
              error_or_out_of_memory([&] { return tile_error(at, kernel.record(), failed); }));
      return;
    }
    box_copy box{.to = corner(to_, at.x * order_.out_bytes, at.y),
                 .width = at.width * order_.out_bytes,
                 .rows = at.height};
    box.from = box.packed_at(computed.memory + plan_.source_bytes);
    start_copy(computed, box, copy_direction::to_host, &tile_job::take_next_tile);
  }

  void start_copy(slot& which, const box_copy& box, copy_direction way,
                  void (tile_job::*then)(slot&) noexcept) noexcept try {
    auto request = std::make_shared<copy_request>();
    request->add(box);
    request->way = way;
    request->policy = order_.how.policy.value_or(owner->options().copy_policy);
    request->urgency = urgency;
    request->may_pin_in_place = false;
    request->done = [this, &which, then](const std::optional<error>& cause) {
      cause ? give_up(which, *cause) : (this->*then)(which);
    };
    mover_of(*owner).start(request);
  } catch (const std::bad_alloc&) {
    give_up(which, out_of_host_memory());
  }

  void give_up(slot& failed, const error& cause) noexcept {
    {
      const std::lock_guard lock(mutex_);
      if (!cause_) cause_ = cause;
      failed_tile_ = std::min(failed_tile_, failed.index);
    }
    take_next_tile(failed);
  }

  void leave() noexcept {
    if (active_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
    if (!stop_.commit() && !cause_) cause_ = stop_.cause();
    // On a worker, since it destroys the caller's function.
    const auto finish = [this] { end_with_progress(std::exchange(cause_, std::nullopt)); };
    if (!owner->post(finish)) finish();
  }

  tile_order order_;
  const std::size_t row_bytes_;
  const std::size_t total_bytes_;
  argument memory_argument_;
  box_side to_;
  box_side from_;
  tile_plan plan_;
  std::shared_ptr<void> memory_;
  std::deque<slot> slots_;

  stop_switch stop_;
  std::atomic<std::size_t> valid_bytes_{0};
  std::atomic<std::size_t> active_{0};
  std::mutex mutex_;  // Guards all below.
  std::size_t next_tile_ = 0;
  std::size_t failed_tile_ = no_tile;
  std::optional<error> cause_;
};

}  // namespace

job* new_tile_job(const job_options& options, tile_order order) {
  return new tile_job(options, std::move(order));
}

}  // namespace sluice::detail
