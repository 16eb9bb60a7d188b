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

#if defined(__x86_64__)

constexpr std::size_t line = 64;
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

void copy_sse2(std::byte* to, const std::byte* from, std::size_t bytes) {
  copy_lines(to, from, bytes, [](std::byte* target, const std::byte* source) {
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

__attribute__((target("avx2"), flatten)) void copy_avx2(std::byte* to, const std::byte* from,
                                                        std::size_t bytes) {
  copy_lines(to, from, bytes, avx2_line());
}

__attribute__((target("avx512f"), flatten)) void copy_avx512(std::byte* to, const std::byte* from,
                                                             std::size_t bytes) {
  copy_lines(to, from, bytes, avx512_line());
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

void copy_bypassing_cache(void* to, const void* from, std::size_t bytes,
                          [[maybe_unused]] vector_width width) {
  if (bytes == 0) return;
#if defined(__x86_64__)
  if (width != vector_width::portable) {
    auto* const target = static_cast<std::byte*>(to);
    const auto* const source = static_cast<const std::byte*>(from);
    const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % line);
    const std::size_t body = (bytes - head) / line * line;
    std::memcpy(target, source, head);
    const auto copy = width == vector_width::avx512 ? copy_avx512
                      : width == vector_width::avx2 ? copy_avx2
                                                    : copy_sse2;
    copy(target + head, source + head, body);
    std::memcpy(target + head + body, source + head + body, bytes - head - body);
    _mm_sfence();
    return;
  }
#endif
  std::memcpy(to, from, bytes);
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

void prepare_target(const void* to, std::size_t bytes) {
  constexpr std::size_t cache_line = 64;
  if (bytes >= bypass_bytes) return;
  for (std::size_t done = 0; done < bytes; done += cache_line) {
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
