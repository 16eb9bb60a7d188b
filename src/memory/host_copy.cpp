#include "memory/host_copy.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace sluice::detail {
namespace {

// Below this, a result is likely to be read while it is still in the cache.
constexpr std::size_t bypass_bytes = std::size_t{32} << 10;
constexpr std::size_t line = 64;

// A short copy is over before the processor's prefetcher has got going, so each asks for a later
// one's lines (expert.tiny_futures).
host_copy fetched_during(const host_copy& current, std::span<const host_copy> all) {
  constexpr std::ptrdiff_t distance = 2;
  return all.data() + all.size() - &current > distance ? (&current)[distance] : host_copy{};
}

#if defined(__x86_64__)

constexpr std::size_t page = 4096;
constexpr std::size_t pages_at_once = 4;
constexpr std::size_t step = 4 * line;

// The lines in flight set the rate of one core. The processor's prefetcher stops at the end of each
// page, so this reads several pages in turn, and asks for the next several meanwhile.
template <class CopyLine>
__attribute__((always_inline)) inline void copy_lines(std::byte* to, const std::byte* from,
                                                      std::size_t bytes, CopyLine copy_line) {
  constexpr std::size_t stretch = page * pages_at_once;
  std::size_t done = 0;
  for (; bytes - done >= stretch; done += stretch) {
    for (std::size_t across = done; across < done + page; across += step) {
#pragma GCC unroll 4
      for (std::size_t which = 0; which < pages_at_once; ++which) {
        const std::size_t first = across + which * page;
        const std::byte* const ahead = from + (first + stretch + step <= bytes ? stretch : 0);
#pragma GCC unroll 4
        for (std::size_t within = 0; within < step; within += line) {
          _mm_prefetch(ahead + first + within, _MM_HINT_T1);
          copy_line(to + first + within, from + first + within);
        }
      }
    }
  }
  for (; done < bytes; done += line) copy_line(to + done, from + done);
}

// Copies what lies outside the target's whole lines, and leaves the rest.
void copy_ragged_ends(host_copy& each) {
  const std::size_t head = std::min(each.bytes, -reinterpret_cast<std::uintptr_t>(each.to) % line);
  const std::size_t body = (each.bytes - head) / line * line;
  if (body == each.bytes) return;
  std::memcpy(each.to, each.from, head);
  std::memcpy(each.to + head + body, each.from + head + body, each.bytes - head - body);
  each = {each.to + head, each.from + head, body};
}

template <class CopyLine>
__attribute__((always_inline)) inline void copy_lines(std::span<host_copy> copies,
                                                      CopyLine copy_line) {
  for (host_copy& each : copies) copy_ragged_ends(each);
  for (const host_copy& place : copies) {
    const host_copy each = place;
    const host_copy later = fetched_during(place, copies);
    const std::size_t common = std::min(each.bytes, later.bytes);
    for (std::size_t done = 0; done < common; done += line) {
      _mm_prefetch(later.from + done, _MM_HINT_T1);
      copy_line(each.to + done, each.from + done);
    }
    copy_lines(each.to + common, each.from + common, each.bytes - common, copy_line);
  }
}

__attribute__((always_inline)) inline void fetch_source(const host_copy& copy, std::size_t offset) {
  if (offset < copy.bytes) _mm_prefetch(copy.from + offset, _MM_HINT_T1);
}

__attribute__((always_inline)) inline void fetch_ragged_ends(const host_copy& copy) {
  if (copy.bytes == 0 || (reinterpret_cast<std::uintptr_t>(copy.to) | copy.bytes) % line == 0)
    return;
  __builtin_prefetch(copy.to, 1);
  __builtin_prefetch(copy.to + copy.bytes - 1, 1);
}

// `leaving` goes through the buffer in order. While one range leaves, another enters behind it,
// line by line, so that the core never stops asking memory for lines (expert.tiny). Returns what it
// has not made of `arriving`.
template <class CopyLine>
__attribute__((always_inline)) inline std::span<const host_copy> exchange_lines(
    std::span<const host_copy> leaving, std::span<const host_copy> arriving, CopyLine copy_line) {
  for (const host_copy& place : leaving) {
    host_copy entering{};
    host_copy coming{};
    while (!arriving.empty() && arriving.front().to + arriving.front().bytes <= place.from) {
      std::copy_n(entering.from, entering.bytes, entering.to);
      entering = arriving.front();
      coming = fetched_during(arriving.front(), arriving);
      arriving = arriving.subspan(1);
    }
    const host_copy later = fetched_during(place, leaving);
    fetch_ragged_ends(later);
    host_copy each = place;
    copy_ragged_ends(each);
    const std::size_t entered = std::min(each.bytes, entering.bytes / line * line);
    for (std::size_t done = 0; done < each.bytes; done += line) {
      fetch_source(later, done);
      fetch_source(coming, done);
      copy_line(each.to + done, each.from + done);
      if (done < entered) std::memcpy(entering.to + done, entering.from + done, line);
    }
    // Ranges of this one's size have a line or two more than its whole ones.
    fetch_source(later, each.bytes);
    fetch_source(coming, each.bytes);
    fetch_source(coming, coming.bytes - 1);
    std::copy(entering.from + entered, entering.from + entering.bytes, entering.to + entered);
  }
  return arriving;
}

// Makes all of `leaving`, and returns what it has not made of `arriving`.
template <class CopyLine>
__attribute__((always_inline)) inline std::span<const host_copy> copy_lines(
    std::span<host_copy> leaving, std::span<const host_copy> arriving, CopyLine copy_line) {
  if (!arriving.empty() && std::ranges::is_sorted(leaving, {}, &host_copy::from)) {
    return exchange_lines(leaving, arriving, copy_line);
  }
  copy_lines(leaving, copy_line);
  return arriving;
}

std::span<const host_copy> copy_sse2(std::span<host_copy> leaving,
                                     std::span<const host_copy> arriving) {
  return copy_lines(leaving, arriving, [](std::byte* target, const std::byte* source) {
    for (int i = 0; i < 4; ++i) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(target) + i,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(source) + i));
    }
  });
}

struct avx2_line {
  __attribute__((target("avx2"))) void operator()(std::byte* to, const std::byte* from) const {
    for (int i = 0; i < 2; ++i) {
      _mm256_stream_si256(reinterpret_cast<__m256i*>(to) + i,
                          _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from) + i));
    }
  }
};

struct avx512_line {
  __attribute__((target("avx512f"))) void operator()(std::byte* to, const std::byte* from) const {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to), _mm512_loadu_si512(from));
  }
};

__attribute__((target("avx2"), flatten)) std::span<const host_copy> copy_avx2(
    std::span<host_copy> leaving, std::span<const host_copy> arriving) {
  return copy_lines(leaving, arriving, avx2_line());
}

__attribute__((target("avx512f,prfchw"), flatten)) std::span<const host_copy> copy_avx512(
    std::span<host_copy> leaving, std::span<const host_copy> arriving) {
  return copy_lines(leaving, arriving, avx512_line());
}

// The target's lines come from the shared cache, and are asked for a little ahead (copy.tiled).
struct cached_line {
  __attribute__((target("avx512f,prfchw"))) void operator()(std::byte* to,
                                                            const std::byte* from) const {
    __builtin_prefetch(to + 2 * step, 1);
    _mm512_storeu_si512(to, _mm512_loadu_si512(from));
  }
};

__attribute__((target("avx512f,prfchw"), flatten)) void copy_cached_avx512(std::byte* to,
                                                                           const std::byte* from,
                                                                           std::size_t bytes) {
  copy_lines(to, from, bytes, cached_line());
}

#endif

}  // namespace

vector_width widest_vectors() {
#if defined(__x86_64__)
  static const vector_width widest = [] {
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f")) return vector_width::avx512;
    return __builtin_cpu_supports("avx2") ? vector_width::avx2 : vector_width::sse2;
  }();
  return widest;
#else
  return vector_width::portable;
#endif
}

void copy_bypassing_cache(void* to, const void* from, std::size_t bytes, vector_width width) {
  host_copy only{static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes};
  copy_all_bypassing_cache({&only, 1}, width);
}

void copy_all_bypassing_cache(std::span<host_copy> copies, vector_width width) {
  exchange_all(copies, {}, width);
}

void exchange_all(std::span<host_copy> leaving, std::span<const host_copy> arriving,
                  [[maybe_unused]] vector_width width) {
#if defined(__x86_64__)
  if (width != vector_width::portable) {
    const auto copy = width == vector_width::avx512 ? copy_avx512
                      : width == vector_width::avx2 ? copy_avx2
                                                    : copy_sse2;
    arriving = copy(leaving, arriving);
    _mm_sfence();
    return copy_all_into_cache(arriving);
  }
#endif
  for (const host_copy& each : leaving) std::copy_n(each.from, each.bytes, each.to);
  copy_all_into_cache(arriving);
}

void copy_into_cache(void* to, const void* from, std::size_t bytes) {
  auto* const target = static_cast<std::byte*>(to);
  const auto* const source = static_cast<const std::byte*>(from);
  std::size_t done = 0;
#if defined(__x86_64__)
  if (bytes >= bypass_bytes && widest_vectors() == vector_width::avx512) {
    // What is left for memcpy keeps the prefetches within the target.
    done = (bytes - 2 * step) / line * line;
    copy_cached_avx512(target, source, done);
  }
#endif
  if (done != bytes) std::memcpy(target + done, source + done, bytes - done);
}

void copy_all_into_cache(std::span<const host_copy> copies) {
  constexpr int second_level = 2;
  for (const host_copy& place : copies) {
    const host_copy each = place;
    const host_copy later = fetched_during(place, copies);
    const std::size_t common = std::min(each.bytes, later.bytes) / line * line;
    for (std::size_t done = 0; done < common; done += line) {
      __builtin_prefetch(later.from + done, 0, second_level);
      __builtin_prefetch(later.to + done, 0, second_level);
      std::memcpy(each.to + done, each.from + done, line);
    }
    std::copy(each.from + common, each.from + each.bytes, each.to + common);
  }
}

// More lines than a core can have in flight would make it wait.
void prepare_source(const void* from, std::size_t bytes) {
  constexpr int second_level = 2;
  const auto* const source = static_cast<const std::byte*>(from);
  for (std::size_t done = 0; done < std::min(bytes, 16 * line); done += line) {
    __builtin_prefetch(source + done, 0, second_level);
  }
  if (bytes != 0) __builtin_prefetch(source + bytes - 1, 0, second_level);
}

void prepare_target(const void* to, std::size_t bytes) {
  if (bytes >= bypass_bytes) return;
  for (std::size_t done = 0; done < bytes; done += line) {
    __builtin_prefetch(static_cast<const std::byte*>(to) + done, 1);
  }
}

void copy_on_host(void* to, const void* from, std::size_t bytes) {
  if (bytes >= bypass_bytes) {
    copy_bypassing_cache(to, from, bytes);
  } else if (bytes != 0) {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace sluice::detail
