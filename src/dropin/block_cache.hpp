#pragma once

#include <cuda.h>

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <optional>

#include "system/clock.hpp"

namespace sluice::dropin {

enum class block_kind : unsigned char { device, pinned };

/// All that an allocation asked for. A block is reused only for a request of the same shape.
struct block_shape {
  CUcontext context = nullptr;
  block_kind kind = block_kind::device;
  unsigned flags = 0;
  std::size_t bytes = 0;

  auto operator<=>(const block_shape&) const = default;
};

/// One whole allocation of the driver's.
struct block {
  CUdeviceptr address = 0;
  block_shape shape;
  unsigned long long context_id = 0;
  /// CU_POINTER_ATTRIBUTE_BUFFER_ID, which tells it from a later allocation at the same address.
  unsigned long long buffer_id = 0;
  detail::instant kept_at{};
  /// After a deferred free, the number of the event behind the work that may still use it; else 0.
  std::uint64_t mark = 0;
};

/// The blocks that the program holds, and those that it has freed and the pool keeps. It makes no
/// driver call, and is not thread-safe.
///
/// The library's pools cut blocks out of larger segments. That will not do here, because the driver
/// must go on knowing each block's bounds, to check copies and to make IPC handles.
class block_cache {
 public:
  void add_live(const block& added);
  /// Each of the `take` functions removes what it returns.
  std::optional<block> take_live_holding(CUdeviceptr address);

  void keep(const block& freed);
  /// The one kept last, so that the others grow stale; but the first if it has a `mark`, since
  /// that is the likeliest to be ready.
  std::optional<block> take_kept(const block_shape& shape);
  /// Undoes take_kept() for a block that was not ready.
  void put_back(const block& taken);
  std::optional<block> take_kept_holding(CUdeviceptr address);

  template <class Matches>
  const block* oldest_kept(Matches matches) const {
    for (const block& each : by_age_) {
      if (matches(each)) return &each;
    }
    return nullptr;
  }

  void forget(CUcontext context);

  std::size_t kept_count() const { return by_age_.size(); }
  std::size_t kept_bytes(CUcontext context, block_kind kind) const;

 private:
  using position = std::list<block>::iterator;

  void insert(const block& freed, bool is_oldest);
  block remove(position kept);

  std::map<CUdeviceptr, block> live_;
  std::list<block> by_age_;
  std::map<CUdeviceptr, position> by_address_;
  std::multimap<block_shape, position> by_shape_;
  std::map<CUcontext, std::array<std::size_t, 2>> kept_bytes_;
};

}  // namespace sluice::dropin
