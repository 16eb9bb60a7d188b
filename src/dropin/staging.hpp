// The library's copy engine, one for each context, made when it first pays.
#pragma once

#include "driver/box.hpp"
#include "dropin/contexts.hpp"
#include "system/clock.hpp"

namespace sluice::dropin {

/// Makes a copy between pageable memory and the current context's, on a resolved stream, and waits
/// for it. False if it was not made, or only in part.
bool copy_staged(const context_info& context, const detail::box_copy& box, bool is_upload,
                 CUstream stream);

/// Whether it is flat and small enough for the next function.
bool fits_one_slot(const detail::box_copy& box);
/// As copy_staged(), with as few driver calls as can be. It waits for the whole stream, so no other
/// thread may add to that meanwhile.
bool download_through_slot(const context_info& context, const detail::box_copy& box,
                           CUstream stream);

/// Whether the context has staging memory that was last used before `time`.
bool is_staging_unused_since(CUcontext context, detail::instant time);
/// Gives back the memory and the threads, if so.
void trim_staging(CUcontext context, detail::instant time);

/// Before the context may end.
void close_staging_of(CUcontext context);
/// After it has ended: leaks what is left, since its handles are no longer valid.
void abandon_staging_of(CUcontext context);

}  // namespace sluice::dropin
