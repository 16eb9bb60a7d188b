// `deferred-free`: a free returns at once. The pool reuses the block only when all the work that
// the context had at that moment has ended.
#pragma once

#include "dropin/block_cache.hpp"

namespace sluice::dropin {

/// Gives the block a `mark`. False if the remedy is off or cannot work: the free must wait. The
/// block's context is current, and the process has no other.
bool defer_free(block& freed);

/// Whether no work can be using a kept block of the current context.
bool is_past_last_use(const block& kept);

}  // namespace sluice::dropin
