"""Where an array's bytes are, found through DLPack or the buffer protocol."""

import ctypes
import math
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_ssize_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from . import _dtypes
from ._c_api import STREAM_LEGACY


class Event(NamedTuple):
    handle: int  # A cudaEvent_t, which lives as long as `owner`.
    owner: object


class Array(NamedTuple):
    """Contiguous memory in row-major order, which stays allocated as long as `owner` lives."""

    address: int
    dtype: _dtypes.DType
    shape: tuple[int, ...]
    gpu: int | None
    is_writable: bool
    owner: object
    # Marks the work so far on a GPU's current stream, unless there is none. Without this
    # function, the legacy default stream has been made to wait for the array.
    record: Callable[[int], Event | None] | None = None

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.bits // 8


def require_contiguous(is_contiguous: bool) -> None:
    if not is_contiguous:
        raise ValueError("it is not contiguous in row-major order")


def _python_function(name: str, result: type | None, *parameters: type) -> Any:
    """A prototype of our own, since other packages set those of ctypes.pythonapi."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_capsule_name = _python_function("PyCapsule_GetName", c_char_p, ctypes.py_object)
_capsule_pointer = _python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
_get_buffer = _python_function("PyObject_GetBuffer", c_int, ctypes.py_object, c_void_p, c_int)
_release_buffer = _python_function("PyBuffer_Release", None, c_void_p)


class _PyBuffer(ctypes.Structure):
    _fields_ = (
        ("buf", c_void_p),
        ("obj", c_void_p),
        ("len", c_ssize_t),
        ("itemsize", c_ssize_t),
        ("readonly", c_int),
        ("ndim", c_int),
        ("other_pointers", c_void_p * 5),
    )


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("dl_tensor", _DLTensor),
    )


_DL_CPU, _DL_CUDA, _DL_CUDA_HOST = 1, 2, 3
_DL_READ_ONLY, _DL_IS_COPIED = 1, 2
_BUFFER_KINDS = {"?": "b", "Zf": "c", "Zd": "c"} | {
    code: kind
    for kind, codes in (("i", "bhilqn"), ("u", "BHILQNc"), ("f", "efd"))
    for code in codes
}


def from_buffer(exporter: Any) -> Array:
    try:
        view = memoryview(exporter)
    except TypeError:
        raise TypeError(
            f"it is a {type(exporter).__name__}, which has neither DLPack nor the buffer protocol"
        ) from None
    require_contiguous(view.c_contiguous)
    kind = _BUFFER_KINDS.get(view.format.lstrip("@=<"))
    dtype = _dtypes.BY_NPY.get(f"{kind}{view.itemsize}")
    if dtype is None:
        raise TypeError(f"its format, {view.format}, is not supported")
    described = _PyBuffer()
    _get_buffer(view, ctypes.byref(described), 0)
    address = described.buf or 0
    _release_buffer(ctypes.byref(described))
    return Array(address, dtype, tuple(view.shape or ()), None, not view.readonly, view)


def _is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    step = 1
    for length, stride in zip(reversed(shape), reversed(strides)):
        if length != 1 and stride != step:
            return 0 in shape
        step *= length
    return True


def from_dlpack(exporter: Any) -> Array:
    """The capsule is never marked as used, so its own destructor gives the memory back."""
    device_type, device_id = exporter.__dlpack_device__()
    if device_type not in (_DL_CPU, _DL_CUDA, _DL_CUDA_HOST):
        raise ValueError(
            f"it is in neither host nor plain CUDA memory (DLPack device type {int(device_type)})"
        )
    gpu = int(device_id) if device_type == _DL_CUDA else None
    stream = None if gpu is None else STREAM_LEGACY
    try:
        capsule = exporter.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # An exporter from before DLPack 1.0.
        capsule = exporter.__dlpack__(stream=stream)
    name = _capsule_name(capsule)
    if name == b"dltensor":
        tensor, flags = _DLTensor.from_address(_capsule_pointer(capsule, name)), 0
    else:
        managed = _DLManagedTensorVersioned.from_address(
            _capsule_pointer(capsule, b"dltensor_versioned")
        )
        if managed.major != 1:
            raise TypeError(f"its DLPack version, {managed.major}, is not supported")
        tensor, flags = managed.dl_tensor, managed.flags
    dtype = _dtypes.BY_DLPACK.get((tensor.code, tensor.bits))
    if dtype is None or tensor.lanes != 1:
        raise TypeError(
            f"its DLPack dtype (code {tensor.code}, {tensor.bits} bits, {tensor.lanes} lanes) "
            "is not supported"
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    require_contiguous(not tensor.strides or _is_row_major(shape, tensor.strides[: tensor.ndim]))
    is_writable = not flags & (_DL_READ_ONLY | _DL_IS_COPIED)
    address = (tensor.data or 0) + tensor.byte_offset
    return Array(address, dtype, shape, gpu, is_writable, (capsule, exporter))
