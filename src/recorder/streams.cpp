#include "recorder/streams.hpp"

namespace sluice::recorder {
namespace {

bool is_default(CUstream stream) {
  return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

}  // namespace

std::uint64_t stream_registry::generation_of(const stream_handle& handle) const {
  return is_default(handle.stream) ? 1 : generation_.load(std::memory_order_relaxed);
}

[[gnu::hot]] trace::stream_id stream_registry::find_cached(const stream_handle& handle,
                                                           stream_cache& recent) const noexcept {
  const stream_cache::entry& cached = recent.place_of(handle);
  const bool is_fresh = cached.handle == handle && cached.generation == generation_of(handle);
  return is_fresh ? cached.id : trace::no_stream;
}

[[gnu::hot]] trace::stream_id stream_registry::find(const stream_handle& handle,
                                                    stream_cache& recent) {
  trace::stream_id id = find_cached(handle, recent);
  if (id != trace::no_stream) return id;

  const std::uint64_t generation = generation_of(handle);
  if (is_default(handle.stream)) {
    id = ask_cupti(handle, handle.stream == CU_STREAM_LEGACY ? trace::stream_kind::legacy
                                                             : trace::stream_kind::per_thread);
  } else {
    const std::lock_guard lock{mutex_};
    if (const auto known = ids_.find(handle.stream); known != ids_.end()) id = known->second;
  }
  if (id != trace::no_stream) recent.place_of(handle) = {handle, id, generation};
  return id;
}

trace::stream_id stream_registry::add(const stream_handle& handle, trace::stream_kind kind) {
  if (is_default(handle.stream)) {
    stream_cache empty;
    return find(handle, empty);
  }
  const trace::stream_id id = ask_cupti(handle, kind);
  if (id == trace::no_stream) return id;
  const std::lock_guard lock{mutex_};
  // The handle is still listed if its stream went with its context.
  if (!ids_.insert_or_assign(handle.stream, id).second) {
    generation_.fetch_add(1, std::memory_order_relaxed);
  }
  return id;
}

void stream_registry::remove(CUstream stream) {
  const std::lock_guard lock{mutex_};
  ids_.erase(stream);
  generation_.fetch_add(1, std::memory_order_relaxed);
}

trace::stream_id stream_registry::ask_cupti(const stream_handle& handle, trace::stream_kind kind) {
  if (handle.context == nullptr && is_default(handle.stream)) return trace::no_stream;
  const bool per_thread = handle.stream == CU_STREAM_PER_THREAD;
  std::uint32_t id = 0;
  if (cupti_->stream_id(handle.context, is_default(handle.stream) ? nullptr : handle.stream,
                        per_thread ? 1 : 0, &id) != CUPTI_SUCCESS) {
    return trace::no_stream;
  }
  file_->add(format::stream_record{id, handle.context_id, static_cast<std::uint8_t>(kind)});
  return id;
}

}  // namespace sluice::recorder
