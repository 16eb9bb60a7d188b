#pragma once

#include <memory>

#include "copy/copy_engine.hpp"
#include "jobs/scheduler.hpp"
#include "transfer/inline_copies.hpp"
#include "transfer/pinning.hpp"

namespace sluice::detail {

/// Where every copy of a runtime starts. It pins what the policy wants pinned, and leaves the rest
/// to a copy engine. The caller holds a shutdown token until the copy is done.
class bulk_mover final : public mover {
 public:
  explicit bulk_mover(scheduler& owner);

  void start(const std::shared_ptr<copy_request>& request) noexcept;
  /// As inline_copies::copy(). Returns no job if the piece does not suit.
  job_handle copy_inline(const std::shared_ptr<scheduler>& owner, const job_options& options,
                         const lone_piece& only, copy_policy policy);
  void pin_on_reuse(const std::shared_ptr<pinning>& scope) { reuse_.add(scope); }

  void move(std::span<const bulk_argument> arguments, direction way, priority urgency,
            std::function<void(std::optional<error>)> done) override;

  /// Any thread may call it at any time, even after the runtime has gone. Returns whether the
  /// copy will stop early.
  static bool stop(scheduler& owner, copy_request& request, errc reason) noexcept;

 private:
  void warm_up() noexcept;
  /// Returns whether a worker will start the copy, once it has pinned.
  bool pins_first(const std::shared_ptr<copy_request>& request) noexcept;
  void pin_in_place(copy_request& request, const std::vector<address_range>& ranges) noexcept;

  scheduler& owner_;
  reuse_watch reuse_;
  inline_copies inline_;
  copy_engine engine_;
  // For requests with a file, so that a slow disk holds none of the other's threads or slots.
  copy_engine file_engine_;
};

inline bulk_mover& mover_of(scheduler& owner) {
  return static_cast<bulk_mover&>(owner.dispatching().large_argument_mover());
}

}  // namespace sluice::detail
