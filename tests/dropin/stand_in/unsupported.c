/* Functions that the library's CUDA back end looks up, and works without. */

enum { not_supported = 801 };

#define UNSUPPORTED(name) \
  int name(void) { return not_supported; }

UNSUPPORTED(cuDeviceGetPCIBusId)
UNSUPPORTED(cuGetErrorName)
UNSUPPORTED(cuGetErrorString)
UNSUPPORTED(cuGraphGetNodes)
UNSUPPORTED(cuGraphMemcpyNodeGetParams)
UNSUPPORTED(cuGraphNodeGetType)
UNSUPPORTED(cuMemAddressFree)
UNSUPPORTED(cuMemAddressReserve)
UNSUPPORTED(cuMemAdvise)
UNSUPPORTED(cuMemCreate)
UNSUPPORTED(cuMemGetAllocationGranularity)
UNSUPPORTED(cuMemHostRegister_v2)
UNSUPPORTED(cuMemHostUnregister)
UNSUPPORTED(cuMemMap)
UNSUPPORTED(cuMemPrefetchAsync)
UNSUPPORTED(cuMemRelease)
UNSUPPORTED(cuMemSetAccess)
UNSUPPORTED(cuMemUnmap)
