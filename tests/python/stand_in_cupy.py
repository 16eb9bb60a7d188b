"""As much of CuPy as the package uses, over the stand-in for the driver in tests/dropin/stand_in.

Importing it makes it `cupy`.
"""

import contextlib
import ctypes
import math
import os
import sys
import types
import weakref
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np

# The library's dlopen finds a driver that is already loaded, by its soname.
driver = ctypes.CDLL(os.path.join(os.environ["SLUICE_PREFIX"], "tests/stand-in/libcuda.so.1"))
requests = []  # The bytes of each array that has been made.


def call(name, *arguments):
    status = getattr(driver, name)(*arguments)
    assert status == 0, (name, status)


def made_by(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle.value


call("cuInit", 0)
call("cuCtxSetCurrent", c_void_p(made_by("cuDevicePrimaryCtxRetain", 0)))


class ndarray:
    device = types.SimpleNamespace(id=0)

    def __init__(self, shape, dtype):
        self.shape, self.dtype = shape, np.dtype(dtype)
        size = math.prod(shape) * self.dtype.itemsize
        requests.append(size)
        self.data = types.SimpleNamespace(ptr=made_by("cuMemAlloc_v2", c_size_t(size or 1)))
        # The stand-in's device memory is the host's, so a test can look at it at any time.
        self.seen = np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(self.data.ptr))
        self.seen[...] = 0
        self.flags = self.seen.flags


empty = ndarray


class Event:
    alive = weakref.WeakSet()

    def __init__(self, disable_timing):
        self.ptr = made_by("cuEventCreate", 2 * disable_timing)
        Event.alive.add(self)


class Stream:
    def __init__(self, ptr=None):
        self.ptr = ptr or made_by("cuStreamCreate", 1)

    def __enter__(self):
        streams.append(self)
        return self

    def __exit__(self, *_):
        streams.pop()

    @property
    def done(self):
        return driver.cuStreamQuery(c_void_p(self.ptr)) == 0

    def record(self, event):
        call("cuEventRecord", c_void_p(event.ptr), c_void_p(self.ptr))
        return event

    def hold(self, seconds=60):
        """Launches a kernel that ends after that time, or when the result is called."""
        words = ndarray((2,), "u4")
        values = (c_void_p(words.data.ptr), c_uint64(int(seconds * 1e9)), c_uint32(0))
        arguments = (c_void_p * 3)(*map(ctypes.addressof, values))
        kernel = c_void_p(made_by("cuModuleGetFunction", None, b"gate"))
        call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, c_void_p(self.ptr), arguments, None)
        return lambda: words.seen.fill(1)

    def fill(self, array, byte):
        size = c_size_t(array.seen.nbytes)
        call("cuMemsetD8Async", c_void_p(array.data.ptr), byte, size, c_void_p(self.ptr))


class Device(contextlib.nullcontext):
    id = 0


legacy = Stream(1)
streams = [legacy]
cuda = types.SimpleNamespace(Device=Device, Event=Event, get_current_stream=lambda: streams[-1])
sys.modules["cupy"] = sys.modules[__name__]
