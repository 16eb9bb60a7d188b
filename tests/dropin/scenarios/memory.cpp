// Allocations, streams and captures: a kept thing must look freed, and a reused one new.

#include <algorithm>
#include <cstring>

#include "dropin/scenarios/scenario.hpp"

namespace scenarios {
namespace {

template <class T>
T attribute_of(CUdeviceptr address, CUpointer_attribute asked) {
  T value{};
  void* answer = static_cast<void*>(&value);
  must(cu.cuPointerGetAttributes(1, &asked, &answer, address));
  return value;
}

SCENARIO(pool, a_freed_pointer_looks_freed) {
  CUdeviceptr base = 0;
  std::size_t size = 0;
  CUipcMemHandle handle{};
  char byte = 0;
  show("second free", cu.cuMemFree(freed_block()));
  show("type", attribute_of<unsigned>(freed_block() + 9, CU_POINTER_ATTRIBUTE_MEMORY_TYPE));
  show("range", cu.cuMemGetAddressRange(&base, &size, freed_block()));
  show("upload", cu.cuMemcpyHtoD(freed_block(), &byte, 1));
  show("download", cu.cuMemcpyDtoH(&byte, freed_block() + 100, 1));
  show("fill", cu.cuMemsetD8Async(freed_block(), 0, 1, nullptr));
  show("export", cu.cuIpcGetMemHandle(&handle, freed_block()));
  void* const pinned = pinned_block(mib, 0);
  must(cu.cuMemFreeHost(pinned));
  show("second free of pinned memory", cu.cuMemFreeHost(pinned));
}

SCENARIO(pool, a_wrong_free_gets_the_drivers_status) {
  const CUdeviceptr data = device_block(mib);
  show("in the middle", cu.cuMemFree(data + 512));
  show("as pinned memory", cu.cuMemFreeHost(reinterpret_cast<void*>(data)));
  show("null", cu.cuMemFree(0));
  show("rightly", cu.cuMemFree(data));
  CUdeviceptr none = 0;
  show("no bytes", cu.cuMemAlloc(&none, 0));
  show("too many", cu.cuMemAlloc(&none, std::size_t{1} << 50));
}

SCENARIO(pool, a_reused_block_is_what_was_asked_for) {
  for (const std::size_t size : {1000, 1000, 999, 1001, 1000}) {
    const CUdeviceptr data = device_block(size);
    CUdeviceptr base = 0;
    std::size_t found = 0;
    must(cu.cuMemGetAddressRange(&base, &found, data));
    show("size", found);
    must(cu.cuMemFree(data));
  }
  for (const unsigned flags : {0, 0, CU_MEMHOSTALLOC_WRITECOMBINED, CU_MEMHOSTALLOC_PORTABLE, 0}) {
    void* const data = pinned_block(mib, flags);
    unsigned found = 0;
    must(cu.cuMemHostGetFlags(&found, data));
    show("flags", found);
    must(cu.cuMemFreeHost(data));
  }
}

SCENARIO(pool, a_reused_stream_is_what_was_asked_for) {
  for (const unsigned kind : {0, 0, 1, 2, 3, 1}) {
    CUstream stream = new_stream(kind & 1, kind < 2 ? 0 : -1);
    unsigned flags = 0;
    int priority = 0;
    must(cu.cuStreamGetFlags(stream, &flags));
    must(cu.cuStreamGetPriority(stream, &priority));
    show("flags and priority", 10 * flags - priority);
    must(cu.cuStreamDestroy(stream));
  }
  unsigned long long ids[2];
  for (unsigned long long& id : ids) {
    CUstream stream = new_stream();
    must(cu.cuStreamGetId(stream, &id));
    must(cu.cuStreamDestroy(stream));
  }
  expect("a new stream has a new id", ids[0] != ids[1]);
}

SCENARIO(pool, a_block_that_others_know_is_not_reused) {
  CUipcMemHandle handle{};
  const CUdeviceptr exported = device_block(4 * mib);
  must(cu.cuIpcGetMemHandle(&handle, exported));
  must(cu.cuMemFree(exported));
  expect("an exported block is really freed", !is_really_allocated(exported));
  unsigned long long ids[2];
  for (unsigned long long& id : ids) {
    const CUdeviceptr data = device_block(4 * mib);
    id = attribute_of<unsigned long long>(data + 5, CU_POINTER_ATTRIBUTE_BUFFER_ID);
    must(cu.cuMemFree(data));
  }
  expect("a new block has a new id", ids[0] != ids[1]);
}

SCENARIO(pool, a_free_waits_for_the_gpu) {
  CUstream stream = new_stream();
  auto* const seen = static_cast<std::uint8_t*>(pinned_block(1, CU_MEMHOSTALLOC_DEVICEMAP));
  *seen = 0;
  for (const int round : {1, 2}) {
    const CUdeviceptr data = device_block(8 * mib);
    void* const pinned = pinned_block(8 * mib, 0);
    keep_busy(20ms, stream);
    add(reinterpret_cast<CUdeviceptr>(seen), 1, 1, stream);
    must(round == 1 ? cu.cuMemFree(data) : cu.cuMemFreeHost(pinned));
    expect("the kernel has run", *seen == round);
  }
}

SCENARIO(pool, kept_memory_goes_back_without_stalling_the_program) {
  CUstream blocked = new_stream();
  CUstream other = new_stream();
  const CUdeviceptr data = device_block(mib);
  gate held;
  const CUdeviceptr kept = freed_block(6 * mib);
  held.hold(blocked);
  std::this_thread::sleep_for(1300ms);
  add(data, mib, 1, other);
  must(cu.cuStreamSynchronize(other));
  expect("other work goes on meanwhile", !held.has_timed_out());
  held.open();
  expect("it goes back", is_given_back_soon(kept));
}

SCENARIO(capture, an_allocation_during_a_capture_gets_the_drivers_status) {
  CUstream stream = new_stream();
  for (const CUstreamCaptureMode mode :
       {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED}) {
    for (const bool frees : {false, true}) {
      CUdeviceptr data = device_block(mib);
      freed_block();
      CUgraph graph = nullptr;
      must(cu.cuStreamBeginCapture(stream, mode));
      show(frees ? "free" : "allocation", frees ? cu.cuMemFree(data) : cu.cuMemAlloc(&data, mib));
      show("end", cu.cuStreamEndCapture(stream, &graph));
      if (graph != nullptr) must(cu.cuGraphDestroy(graph));
    }
  }
}

SCENARIO(capture, a_captured_copy_stays_captured) {
  CUstream stream = new_stream();
  const CUdeviceptr data = device_block(large);
  bytes source(large, 1);
  bytes target(large, 0);
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  must(cu.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  must(cu.cuMemcpyHtoDAsync(data, source.data(), large, stream));
  must(cu.cuMemcpyDtoHAsync(target.data(), data, large, stream));
  must(cu.cuStreamEndCapture(stream, &graph));
  expect("nothing was copied yet", target == bytes(large, 0));
  must(cu.cuGraphInstantiateWithFlags(&executable, graph, 0));
  std::memset(source.data(), 2, large);
  must(cu.cuGraphLaunch(executable, stream));
  must(cu.cuStreamSynchronize(stream));
  expect("the graph copies", target == source);
  must(cu.cuGraphExecDestroy(executable));
  must(cu.cuGraphDestroy(graph));
  must(cu.cuMemFree(data));
}

SCENARIO(capture, nothing_of_sluices_invalidates_a_capture) {
  CUstream captured = new_stream();
  CUstream other = new_stream();
  const CUdeviceptr data = device_block(large);
  download(data, large, other);
  freed_block();
  CUgraph graph = nullptr;
  must(cu.cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
  add(data, 1, 1, captured);
  const bytes host = pattern(large, 8);
  beside([&] { show("upload", cu.cuMemcpyHtoDAsync(data, host.data(), large, other)); }).join();
  std::this_thread::sleep_for(1300ms);  // Long enough for kept memory to be due.
  show("end", cu.cuStreamEndCapture(captured, &graph));
  if (graph != nullptr) must(cu.cuGraphDestroy(graph));
  expect("same bytes", download(data, large, other) == host);
}

// Only on a GPU.
SCENARIO(mapped, virtual_memory_is_left_to_the_driver) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  constexpr std::size_t half = 34 * mib;
  CUdeviceptr data = 0;
  must(cuMemAddressReserve(&data, 2 * half, 0, 0, 0));
  for (const CUdeviceptr each : {data, data + half}) {
    CUmemGenericAllocationHandle pages = 0;
    must(cuMemCreate(&pages, half, &properties, 0));
    must(cuMemMap(each, half, 0, pages, 0));
    must(cuMemRelease(pages));
    must(cuMemSetAccess(each, half, &access, 1));
  }
  for (const CUdeviceptr at : {data, data + half / 2}) {  // In one mapping, and across both.
    bytes host = pattern(large, at - data);
    show("up", cu.cuMemcpyHtoD(at, host.data(), large));
    host.assign(large, 0);
    show("down", cu.cuMemcpyDtoH(host.data(), at, large));
    show("bytes", hash_of(host));
  }
  for (const CUdeviceptr each : {data, data + half}) show("unmap", cuMemUnmap(each, half));
  show("free", cuMemAddressFree(data, 2 * half));
}

// This and the next need a GPU that nothing else uses.
SCENARIO(alone, kept_memory_counts_as_free) {
  CUstream stream = new_stream();
  gate held;
  const std::size_t before = free_memory();
  freed_block(64 * mib);
  freed_block(1000);
  expect("when the GPU is idle", free_memory() == before);
  freed_block(64 * mib);
  held.hold(stream);
  expect("when it is busy", free_memory() == before);
  expect("without waiting for it", !held.has_timed_out());
}

SCENARIO(alone, kept_memory_is_bounded_and_makes_no_allocation_fail) {
  const std::size_t part = free_memory() / 16 / (2 * mib) * (2 * mib);
  std::vector<CUdeviceptr> blocks(4);
  for (CUdeviceptr& each : blocks) each = device_block(part);
  for (const CUdeviceptr each : blocks) must(cu.cuMemFree(each));
  expect("the oldest is not kept", !is_really_allocated(blocks[0]));
  const std::size_t nearly_all = 15 * part + part / 2 / mib * mib;
  must(cu.cuMemFree(device_block(nearly_all)));
  freed_block(part);
  CUdeviceptr pitched = 0;
  std::size_t pitch = 0;
  show("another allocator", cu.cuMemAllocPitch(&pitched, &pitch, mib, nearly_all / mib, 4));
  must(cu.cuMemFree(pitched));
}

// Only under deferred-free.
SCENARIO(deferred, a_block_is_reused_only_after_the_work_before_its_free) {
  CUstream stream = new_stream();
  gate held;
  const CUdeviceptr first = device_block(mib);
  held.hold(stream);
  add(first, mib, 1, stream);
  must(cu.cuMemFree(first));
  expect("the free did not wait", !held.has_timed_out());
  expect("the block is not reused yet", device_block(mib) != first);
  held.open();
  must(cu.cuCtxSynchronize());
  remark("reused afterwards", device_block(mib) == first ? 1 : 0);
}

// Small blocks share an event, and one that has ended says nothing of a later free.
SCENARIO(deferred, a_small_block_is_reused_only_after_the_work_before_its_free) {
  CUstream stream = new_stream();
  for (const std::size_t size : {4000, 4001}) {
    const auto allocate = [size](std::size_t count) {
      std::vector<CUdeviceptr> blocks(count);
      for (CUdeviceptr& each : blocks) each = device_block(size);
      return blocks;
    };
    const auto shares_any = [](const auto& some, const auto& others) {
      return std::ranges::find_first_of(some, others) != some.end();
    };
    gate held;
    const std::vector<CUdeviceptr> early = allocate(131);
    const std::vector<CUdeviceptr> late = allocate(size == 4000 ? 1 : 70);
    for (const CUdeviceptr each : early) must(cu.cuMemFree(each));
    must(cu.cuCtxSynchronize());
    held.hold(stream);
    for (const CUdeviceptr each : late) must(cu.cuMemFree(each));
    const std::vector<CUdeviceptr> next = allocate(210);
    expect("the later ones are not reused yet", !shares_any(next, late));
    remark("the earlier ones are", shares_any(next, early) ? 1 : 0);
    expect("nothing waited", !held.has_timed_out());
  }
}

}  // namespace
}  // namespace scenarios
