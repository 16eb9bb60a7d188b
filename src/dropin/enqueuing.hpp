// The threads that are giving work to a stream. To its stream a copy is one operation, which other
// work sees whole or not at all. A staged copy is many, so other threads' work waits until it ends.
#pragma once

#include <cuda.h>

#include <cstddef>

#include "system/clock.hpp"
#include "system/intrusive_list.hpp"

namespace sluice::dropin {

struct enqueuing_slot;

/// Lasts while a thread gives work to a resolved stream. Making one waits for earlier ones whose
/// streams are ordered with this one, if either is exclusive. That wait has a limit, since the
/// stream may be blocked until this thread goes on.
class enqueuing {
 public:
  explicit enqueuing(CUstream stream);
  /// An exclusive one, for a staged copy.
  enqueuing(CUstream stream, std::size_t bytes);
  enqueuing(const enqueuing&) = delete;
  enqueuing& operator=(const enqueuing&) = delete;
  ~enqueuing();

  /// False if it was not asked for, or earlier work took too long.
  bool is_exclusive() const { return exclusive_for_ != detail::duration::zero(); }

 private:
  friend class enqueuing_list;

  enqueuing_slot* slot_ = nullptr;  // Null if it is in the list instead.
  CUcontext context_ = nullptr;
  CUstream stream_;
  // These change under the list's lock, and only in the owner's thread.
  detail::duration exclusive_for_{};
  detail::instant exclusive_until_{};
  detail::list_hook<enqueuing> hook_;  // Guarded by the list's lock.
};

bool have_several_threads_enqueued();

/// Asked inside a section over a whole context: if false, no context gets new work until the
/// section ends.
bool is_any_thread_enqueuing();

}  // namespace sluice::dropin
