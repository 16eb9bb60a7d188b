#include "transfer/bulk_mover.hpp"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "copy/tuning.hpp"
#include "device/locator.hpp"
#include "transfer/checks.hpp"
#include "transfer/file_ends.hpp"
#include "transfer/quiet_moment.hpp"

namespace sluice::detail {
namespace {

// The caller may free its memory once the copy is done, so unpinning cannot be put off for
// long.
constexpr duration unpin_patience = std::chrono::seconds(1);

// One question to the driver answers for a whole allocation, and may spare waking a worker.
void drop_pinned(scheduler& owner, std::vector<address_range>& ranges) {
  if (ranges.empty()) return;
  const bound_thread bound(owner.device().driver());
  memory_region region;
  if (owner.device().driver().locate(reinterpret_cast<const void*>(ranges.front().begin), region) !=
          status::ok ||
      region.type != memory_type::pinned) {
    return;
  }
  std::erase_if(ranges, [&](const address_range& each) {
    return region.holds(each.begin) && region.holds(each.begin + each.bytes - 1);
  });
}

/// What a copy has pinned, and whom to tell of its end once that is unpinned.
struct pinned_in_place {
  pinnings left;
  std::function<void(std::optional<error>)> done;
  std::optional<error> cause;
};

// A job may start at any moment, so it looks for quiet again before each piece.
void unpin_when_quiet(scheduler& owner, std::shared_ptr<pinned_in_place> pins, instant limit) {
  when_quiet(owner, limit - clock::now(), [&owner, pins = std::move(pins), limit] {
    do {
      pins->left.back()->close();
      pins->left.pop_back();
    } while (!pins->left.empty() && (owner.is_quiet() || clock::now() >= limit));
    pins->left.empty() ? pins->done(pins->cause) : unpin_when_quiet(owner, pins, limit);
  });
}

copy_settings settings_of(const runtime_options& options) {
  return {options.transfer_threads, options.staging_bytes, options.wait};
}

// A thread reads the page cache at about two thirds of the rate at which it copies memory.
copy_settings file_settings_of(const runtime_options& options, const demand& limit) {
  copy_settings settings = settings_of(options);
  // A disk that stalls must leave the budget to the jobs.
  settings.staging_bytes = std::min(settings.staging_bytes, limit.pinned_bytes / 16);
  settings.default_threads *= 2;
  return settings;
}

// Has a failure say, for each of a job's files, how much of its range is valid.
void tell_of_valid_bytes(copy_request& request) {
  std::vector<std::string> paths;
  paths.reserve(request.files.size());
  for (const file_place& each : request.files) paths.push_back(each.file ? each.file->path() : "");
  request.done = [&request, paths = std::move(paths),
                  done = std::move(request.done)](std::optional<error> cause) {
    if (!cause) return done(std::move(cause));
    done(error_or_out_of_memory([&] {
      std::string text = cause->what();
      std::size_t left = request.valid_bytes.load(std::memory_order_acquire);
      for (std::size_t i = 0; i < paths.size(); ++i) {
        const std::size_t valid = std::min(left, request.boxes[i].bytes());
        left -= valid;
        if (paths[i].empty()) continue;
        text += "; the first " + std::to_string(valid) + " of its " +
                std::to_string(request.boxes[i].bytes()) + " bytes of \"" + paths[i] +
                (request.way == copy_direction::to_host
                     ? "\" are valid"
                     : "\" were read, and the job has not changed it");
      }
      return error(cause->code(), text,
                   {.driver_status = cause->driver_status(), .cause = cause->cause()});
    }));
  };
}

}  // namespace

bulk_mover::bulk_mover(scheduler& owner)
    : owner_(owner),
      inline_(owner,
              staging_ring_bytes(settings_of(owner.options()), owner.device().limits().limit())),
      engine_(owner.device(), settings_of(owner.options()),
              [&owner] { return owner.shutdown().is_abandoning(); }),
      file_engine_(owner.device(),
                   file_settings_of(owner.options(), owner.device().limits().limit()),
                   [&owner] { return owner.shutdown().is_abandoning(); }) {
  if (owner.device().on_gpu()) warm_up();
}

// Growing the pinned pool takes as long as hundreds of small copies, and the first touch of its
// pages is slow too. So both are part of making the runtime (copy.first). The caller's own
// allocator is asked only when there is need.
void bulk_mover::warm_up() noexcept {
  constexpr std::size_t touched_bytes = std::size_t{2} << 20;
  staging_slot first;
  if (owner_.options().pinned_upstream.allocate) return;
  if (first.reserve(owner_.device().memory(), touched_bytes, 1)) first.allocate();
  if (first.data() != nullptr) std::memset(first.data(), 0, first.bytes());
}

void bulk_mover::start(const std::shared_ptr<copy_request>& request) noexcept {
  // The copy may end, and with it the caller's token, before the engine returns.
  const shutdown_token token = owner_.shutdown().token();
  if (!request->files.empty()) {
    file_engine_.start(request);
  } else if (!pins_first(request)) {
    engine_.start(request);
  }
}

[[gnu::hot]] job_handle bulk_mover::copy_inline(const std::shared_ptr<scheduler>& owner,
                                                const job_options& options, const lone_piece& only,
                                                copy_policy policy) {
  const copy_piece& piece = only.piece;
  const copy_direction way = direction_of(piece);
  // Beside other copies it would wait for the link, and the engine sees that it gets its turn.
  if (policy == copy_policy::least_cpu || !engine_.is_idle(way) || !file_engine_.is_idle(way) ||
      reuse_.awaits_reuse_of((piece.to.is_on_device ? piece.from : piece.to).data)) {
    return {};
  }
  const bound_thread bound(owner_.device().driver());
  inline_copies::plan planned;
  if (!inline_.plan_for(piece, planned)) return {};
  return inline_.copy(owner, options, only, planned);
}

bool bulk_mover::pins_first(const std::shared_ptr<copy_request>& request) noexcept try {
  if (request->way == copy_direction::within_device || request->policy == copy_policy::fastest) {
    return false;
  }
  pinnings reused = reuse_.note(*request);
  std::vector<address_range> ranges;
  // Pinning and unpinning hold up the jobs that are running, so beside those one thread stages.
  if (request->policy == copy_policy::least_cpu && request->may_pin_in_place && owner_.is_quiet()) {
    ranges = worth_pinning(*request);
    drop_pinned(owner_, ranges);
  }
  if (reused.empty() && ranges.empty()) return false;
  return owner_.post([this, request, reused = std::move(reused), ranges = std::move(ranges)] {
    for (const auto& each : reused) each->pin();
    pin_in_place(*request, ranges);
    engine_.start(request);
  });
} catch (const std::bad_alloc&) {
  return false;
}

void bulk_mover::pin_in_place(copy_request& request,
                              const std::vector<address_range>& ranges) noexcept try {
  const auto pins = std::make_shared<pinned_in_place>();
  for (const address_range each : ranges) {
    if (request.stop.is_requested() || owner_.shutdown().is_abandoning() || !owner_.is_quiet())
      break;
    auto next = std::make_shared<pinning>(owner_, each.begin, each.bytes);
    if (!next->is_pinned() && next->pin(each.use)) pins->left.push_back(std::move(next));
  }
  if (pins->left.empty()) return;
  decltype(request.done) unpin_first = [this, pins](std::optional<error> cause) {
    pins->cause = std::move(cause);
    unpin_when_quiet(owner_, pins, clock::now() + unpin_patience);
  };
  pins->done = std::exchange(request.done, std::move(unpin_first));
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the copy is staged instead.
}

void bulk_mover::move(std::span<const bulk_argument> arguments, direction way, priority urgency,
                      std::function<void(std::optional<error>)> done) {
  const bool is_up = way == direction::to_device;
  const auto request = std::make_shared<copy_request>();
  request->way = is_up ? copy_direction::to_device : copy_direction::to_host;
  request->policy = owner_.options().copy_policy;
  request->urgency = urgency;
  {
    const bound_thread bound(owner_.device().driver());
    locator regions(owner_.device());
    file_ends files(*request);
    for (const bulk_argument& each : arguments) {
      const box_copy box = packing_box(each.host, each.gaps, each.device, each.bytes, way);
      if (each.where == place::file) {
        files.add(*static_cast<const file_range*>(each.host), box);
        continue;
      }
      if (each.where != place::pinned) {
        regions.check_place(box, host_side(box, request->way), false, "argument");
      }
      request->add(box);
    }
    files.check_overlap();
  }
  request->done = std::move(done);
  if (!request->files.empty()) tell_of_valid_bytes(*request);
  start(request);
}

bool bulk_mover::stop(scheduler& owner, copy_request& request, errc reason) noexcept {
  if (!request.stop.request(reason)) return false;
  if (const shutdown_token token = owner.shutdown().token()) {
    mover_of(owner).engine_.notice_stop();
    mover_of(owner).file_engine_.notice_stop();
  }
  return true;
}

}  // namespace sluice::detail
