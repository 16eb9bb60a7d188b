#include "driver/cuda/graphs.hpp"

#include <vector>

#include "driver/cuda/api.hpp"
#include "driver/cuda/copies.hpp"

namespace sluice::detail {
namespace {

bool is_pageable_end(CUmemorytype type, const void* host, CUdeviceptr device) {
  if (type != CU_MEMORYTYPE_HOST && type != CU_MEMORYTYPE_UNIFIED) return false;
  const void* const memory = type == CU_MEMORYTYPE_HOST ? host : reinterpret_cast<void*>(device);
  memory_region region;
  return locate_in_cuda(memory, region) == status::ok && region.type == memory_type::pageable;
}

// A copy node keeps the address and not the bytes. Pageable memory in a job function is usually a
// local variable, which is gone by the time that the graph runs.
status check_copy_nodes(CUgraph graph) {
  const cuda_api& api = cuda();
  std::size_t count = 0;
  status result = api.cuGraphGetNodes(graph, nullptr, &count);
  if (result != status::ok || count == 0) return result;
  std::vector<CUgraphNode> nodes(count);
  result = api.cuGraphGetNodes(graph, nodes.data(), &count);
  if (result != status::ok) return result;
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    CUDA_MEMCPY3D copy{};
    api.cuGraphNodeGetType(node, &type);
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY &&
        api.cuGraphMemcpyNodeGetParams(node, &copy) == status::ok &&
        (is_pageable_end(copy.srcMemoryType, copy.srcHost, copy.srcDevice) ||
         is_pageable_end(copy.dstMemoryType, copy.dstHost, copy.dstDevice))) {
      return status::capture_uses_pageable;
    }
  }
  return status::ok;
}

}  // namespace

status end_cuda_capture(stream_handle stream, graph_handle* graph) {
  const cuda_api& api = cuda();
  CUgraph recorded = nullptr;
  status result = api.cuStreamEndCapture(stream, &recorded);
  if (result != status::ok) return result;
  if (graph != nullptr) {
    result = without_throwing([&] { return check_copy_nodes(recorded); });
    if (result == status::ok) result = api.cuGraphInstantiateWithFlags(graph, recorded, 0);
  }
  api.cuGraphDestroy(recorded);
  return result;
}

}  // namespace sluice::detail
