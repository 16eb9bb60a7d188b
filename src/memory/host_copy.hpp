#pragma once

#include <cstddef>
#include <span>

namespace sluice::detail {

/// The widest stores that a copy may use.
enum class vector_width { portable, sse2, avx2, avx512 };

/// The best that this processor has.
vector_width widest_vectors();

/// Copies with stores that bypass the cache, which spares reading the target first. The bytes are
/// visible to other threads and to the GPU when it returns.
void copy_bypassing_cache(void* to, const void* from, std::size_t bytes,
                          vector_width width = widest_vectors());

struct host_copy {
  std::byte* to;
  const std::byte* from;
  std::size_t bytes;
};

/// The same for many ranges that do not overlap. It fetches later ones while it copies, so ranges
/// of a page or two go as fast as one long one. It changes `copies`.
void copy_all_bypassing_cache(std::span<host_copy> copies, vector_width width = widest_vectors());

/// Copies with ordinary stores, from a source that is not in the cache to a target that may be.
void copy_into_cache(void* to, const void* from, std::size_t bytes);
/// The same for many short ranges.
void copy_all_into_cache(std::span<const host_copy> copies);

/// Empties a buffer and fills it again, as copy_all_bypassing_cache() of `leaving` and then
/// copy_all_into_cache() of `arriving` would. Where both go through the buffer in order, each range
/// is fetched while another is stored, and arrives in lines that have just been read (expert.tiny).
void exchange_all(std::span<host_copy> leaving, std::span<const host_copy> arriving,
                  vector_width width = widest_vectors());

/// Copies between the caller's memory and pinned memory, in the way that suits the size.
void copy_on_host(void* to, const void* from, std::size_t bytes);
/// Starts to fetch a source that will soon be copied, and does not wait for it.
void prepare_source(const void* from, std::size_t bytes);
/// For a thread with time to spare: fetches what copy_on_host() would have to of that target.
void prepare_target(const void* to, std::size_t bytes);

}  // namespace sluice::detail
