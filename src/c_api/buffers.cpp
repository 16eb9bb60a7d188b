#include "c_api/handles.hpp"

using namespace sluice;
using namespace sluice::c_api;
using detail::place;

std::optional<file_range> c_api::as_file(const sluice_memory& memory, std::size_t bytes,
                                         const std::string& name) {
  const bool is_cached = memory.kind == SLUICE_MEMORY_CACHED_FILE;
  if (memory.buffer != nullptr || (memory.kind != SLUICE_MEMORY_FILE && !is_cached)) return {};
  if (memory.pointer == nullptr) reject(name + " is a file with no path");
  return file_range(static_cast<const char*>(memory.pointer), memory.offset, bytes)
      .keep_cached(is_cached);
}

located c_api::locate(const sluice_memory& memory, std::size_t bytes, const std::string& name) {
  if (memory.buffer != nullptr) {
    const sluice_buffer& buffer = *memory.buffer;
    if (memory.pointer != nullptr) reject(name + " has both a buffer and a pointer");
    if (memory.offset > buffer.bytes || bytes > buffer.bytes - memory.offset) {
      reject(name + " needs " + std::to_string(bytes) + " bytes at offset " +
             std::to_string(memory.offset) + " of a buffer of " + std::to_string(buffer.bytes));
    }
    auto* const first = static_cast<std::byte*>(buffer.memory.memory.get());
    return {first + memory.offset, buffer.where, buffer.memory};
  }
  if (memory.kind != SLUICE_MEMORY_HOST && memory.kind != SLUICE_MEMORY_DEVICE) {
    reject("the kind of " + name +
           " must be SLUICE_MEMORY_HOST or SLUICE_MEMORY_DEVICE, or that of a file");
  }
  if (memory.pointer == nullptr && bytes != 0) reject(name + " has neither buffer nor pointer");
  auto* const first = static_cast<std::byte*>(memory.pointer);
  return {first != nullptr ? first + memory.offset : nullptr,
          memory.kind == SLUICE_MEMORY_HOST ? place::host : place::foreign_device,
          {}};
}

sluice_status sluice_buffer_create(sluice_runtime* runtime, int32_t kind, size_t bytes,
                                   sluice_buffer** buffer) {
  return create(buffer, [&] {
    if (kind != SLUICE_MEMORY_DEVICE && kind != SLUICE_MEMORY_PINNED) {
      reject("a buffer's kind must be SLUICE_MEMORY_DEVICE or SLUICE_MEMORY_PINNED");
    }
    const bool is_device = kind == SLUICE_MEMORY_DEVICE;
    const auto pool = is_device ? detail::memory_kind::device : detail::memory_kind::pinned;
    return new sluice_buffer{detail::allocate_block(required(runtime, "runtime").gpu, pool, bytes),
                             bytes, is_device ? place::device : place::pinned};
  });
}

void sluice_buffer_destroy(sluice_buffer* buffer) { delete buffer; }

void* sluice_buffer_data(const sluice_buffer* buffer) {
  return buffer != nullptr ? buffer->memory.memory.get() : nullptr;
}

size_t sluice_buffer_size(const sluice_buffer* buffer) {
  return buffer != nullptr ? buffer->bytes : 0;
}
