"""What differs between PyTorch, CuPy, JAX and NumPy: making arrays, and the current stream.

The arrays of all but JAX are read through their own attributes. Their DLPack leaves out some of
their dtypes, and cannot say which stream is current.
"""

import abc
import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from . import _dtypes
from ._arrays import Array, Event, from_buffer, from_dlpack, require_contiguous
from ._dtypes import DType

# A pool rounds each block up to a multiple of this.
_POOL_GRAIN_BYTES = 512


class Framework(abc.ABC):
    module_name: str
    array_class: str

    def __init__(self) -> None:
        self.module: Any = importlib.import_module(self.module_name)

    @abc.abstractmethod
    def describe(self, array: Any) -> Array: ...

    @abc.abstractmethod
    def own_dtype(self, dtype: DType) -> Any:
        """Raises TypeError if the framework has no such dtype. It takes no memory."""

    @abc.abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: Any, gpu: int | None) -> Any: ...

    def reserve(self, sizes: Sequence[int], gpu: int) -> None:
        """Makes the framework's pool hold one free block, which it then splits for such arrays.

        So the driver is asked once, and yet each array can be freed, saved or resized alone.
        """
        total = sum(sizes) + _POOL_GRAIN_BYTES * len(sizes)
        # The arrays may still fit, in the gaps of what the pool has.
        with contextlib.suppress(MemoryError, RuntimeError):
            self.empty((total,), self.own_dtype(_dtypes.named("uint8")), gpu)

    def current_gpu(self) -> int:
        return 0

    def describe_new(self, array: Any) -> Array:
        """Of an array that empty() has just made."""
        return self.describe(array)

    def reversed_axes(self, array: Any) -> Any:
        return array.T

    def _lacks(self, dtype: DType, remedy: str = "") -> TypeError:
        return TypeError(f"{self.module_name} has no {dtype.name}{remedy}")


class Torch(Framework):
    module_name, array_class = "torch", "Tensor"

    def describe(self, array: Any) -> Array:
        if array.device.type not in ("cpu", "cuda"):
            raise ValueError(f"it is on the device {array.device}")
        if array.layout != self.module.strided or array.is_nested:
            raise ValueError("it is sparse or nested, and so not contiguous")
        require_contiguous(array.is_contiguous())
        if array.is_conj() or array.is_neg():
            raise ValueError("it is a lazy view: call resolve_conj() and resolve_neg() first")
        dtype = _dtypes.named(str(array.dtype).removeprefix("torch."))
        shape = tuple(array.shape)
        if dtype is _dtypes.FLOAT4:
            shape = (*shape[:-1], 2 * shape[-1]) if shape else (2,)
        if array.numel() and not array.data_ptr():
            raise ValueError(f"it is a {type(array).__name__} with no memory of its own")
        owner = array.untyped_storage()  # It outlives an assignment to `array.data`.
        end = (array.storage_offset() + array.numel()) * array.element_size()
        if array.numel() and end > owner.nbytes():  # FSDP frees a storage and keeps its views.
            raise ValueError(
                f"its storage was freed or shrunk, and has {owner.nbytes()} of {end} bytes"
            )
        # PyTorch's own rule for writing in place.
        is_writable = not (array.requires_grad and self.module.is_grad_enabled())
        gpu = array.device.index if array.is_cuda else None
        return Array(array.data_ptr(), dtype, shape, gpu, is_writable, owner, self._record)

    def own_dtype(self, dtype: DType) -> Any:
        if not hasattr(self.module, dtype.name):
            raise self._lacks(dtype)
        return getattr(self.module, dtype.name)

    def empty(self, shape: tuple[int, ...], dtype: Any, gpu: int | None) -> Any:
        if dtype is getattr(self.module, _dtypes.FLOAT4.name, None):
            shape = (*shape[:-1], shape[-1] // 2)
        return self.module.empty(shape, dtype=dtype, device="cpu" if gpu is None else f"cuda:{gpu}")

    def current_gpu(self) -> int:
        return int(self.module.cuda.current_device())

    def reversed_axes(self, array: Any) -> Any:
        return array.permute(tuple(reversed(range(array.ndim))))

    def _record(self, gpu: int) -> Event | None:
        stream = self.module.cuda.current_stream(gpu)
        if stream.query():
            return None
        event = stream.record_event()
        return Event(event.cuda_event, event)


class NumPy(Framework):
    module_name, array_class = "numpy", "ndarray"

    def describe(self, array: Any) -> Array:
        if hasattr(array, "mask") and hasattr(array, "filled"):
            raise TypeError("it is a masked array, whose mask would be lost")
        address, is_read_only = array.__array_interface__["data"]
        return Array(address, self._checked(array), array.shape, None, not is_read_only, array)

    def own_dtype(self, dtype: DType) -> Any:
        numpy = importlib.import_module("numpy")
        if dtype.npy:
            return numpy.dtype(dtype.name)
        try:
            return numpy.dtype(getattr(importlib.import_module("ml_dtypes"), dtype.name))
        except ImportError:
            raise self._lacks(dtype, " without the package ml_dtypes") from None
        except AttributeError:
            raise self._lacks(dtype) from None

    def empty(self, shape: tuple[int, ...], dtype: Any, gpu: int | None) -> Any:
        return self.module.empty(shape, dtype)

    @staticmethod
    def _checked(array: Any) -> DType:
        require_contiguous(array.flags.c_contiguous)
        if not array.dtype.isnative:
            raise TypeError(f"its dtype, {array.dtype}, is big-endian")
        return _dtypes.named(array.dtype.name)


class CuPy(NumPy):
    module_name = "cupy"

    def describe(self, array: Any) -> Array:
        dtype = self._checked(array)
        return Array(array.data.ptr, dtype, array.shape, array.device.id, True, array, self._record)

    def own_dtype(self, dtype: DType) -> Any:
        own = super().own_dtype(dtype)
        try:
            self.module.empty((0,), own)
        except (TypeError, ValueError):
            raise self._lacks(dtype) from None
        return own

    def empty(self, shape: tuple[int, ...], dtype: Any, gpu: int | None) -> Any:
        with self.module.cuda.Device(gpu):
            return self.module.empty(shape, dtype)

    def current_gpu(self) -> int:
        return int(self.module.cuda.Device().id)

    def _record(self, gpu: int) -> Event | None:
        cuda = self.module.cuda
        with cuda.Device(gpu):
            stream = cuda.get_current_stream()
            if stream.done:
                return None
            event = stream.record(cuda.Event(disable_timing=True))
        return Event(event.ptr, event)


class Jax(Framework):
    module_name, array_class = "jax", "Array"

    def __init__(self) -> None:
        super().__init__()
        self._zeros: dict[int | None, Any] = {}

    def describe(self, array: Any) -> Array:
        if len(array.devices()) != 1:
            raise ValueError("it is spread over several devices")
        return from_dlpack(array)._replace(is_writable=False)

    def own_dtype(self, dtype: DType) -> Any:
        own = getattr(self.module.numpy, dtype.name, None)
        if own is None:
            raise self._lacks(dtype)
        if self.module.dtypes.canonicalize_dtype(own).name != dtype.name:
            raise self._lacks(dtype, " unless jax_enable_x64 is set")
        return own

    def empty(self, shape: tuple[int, ...], dtype: Any, gpu: int | None) -> Any:
        """The result of a compiled function has a buffer that nothing else shares."""
        jax = self.module
        if gpu not in self._zeros:
            devices = jax.local_devices(backend="cpu" if gpu is None else "cuda")
            found = [each for each in devices if gpu is None or each.local_hardware_id == gpu]
            if not found:
                raise ValueError(f"JAX has no GPU {gpu}")
            place = jax.sharding.SingleDeviceSharding(found[0])
            self._zeros[gpu] = jax.jit(jax.numpy.zeros, static_argnums=(0, 1), out_shardings=place)
        return self._zeros[gpu](shape, dtype)

    def reserve(self, sizes: Sequence[int], gpu: int) -> None:
        """JAX takes its pool at the start."""

    def describe_new(self, array: Any) -> Array:
        """Sluice fills it before anyone else has seen it, so it is never seen to change."""
        array.block_until_ready()
        (device,) = array.devices()
        gpu = None if device.platform == "cpu" else device.local_hardware_id
        dtype = _dtypes.named(array.dtype.name)
        return Array(array.unsafe_buffer_pointer(), dtype, array.shape, gpu, True, array, _idle)


def _idle(gpu: int) -> None:
    return None


_KINDS: dict[str, type[Framework]] = {"torch": Torch, "numpy": NumPy, "cupy": CuPy, "jax": Jax}


@functools.cache
def framework_named(name: str) -> Framework:
    if name not in _KINDS:
        raise ValueError(f"the framework must be one of {', '.join(_KINDS)}, not {name!r}")
    return _KINDS[name]()


@contextlib.contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Says which array a refusal is about."""
    try:
        yield
    except TypeError as refusal:
        raise TypeError(f"{subject}: {refusal}") from None
    except (ValueError, BufferError) as refusal:
        raise ValueError(f"{subject}: {refusal}") from None


def describe(array: Any) -> Array:
    """Raises TypeError or ValueError for what cannot be copied as it is."""
    if isinstance(array, getattr(sys.modules.get("numpy"), "generic", ())):
        # A scalar's buffer leaves out some dtypes, and gives others as plain bytes.
        return describe(sys.modules["numpy"].asarray(array))._replace(is_writable=False)
    for name, kind in _KINDS.items():
        if isinstance(array, getattr(sys.modules.get(name), kind.array_class, ())):
            return framework_named(name).describe(array)
    return from_dlpack(array) if hasattr(array, "__dlpack__") else from_buffer(array)


def events_before(arrays: Sequence[Array]) -> list[Event | None]:
    """What a copy of the arrays must wait for. None stands for the legacy default stream."""
    events: list[Event | None] = []
    for record, gpu in {(array.record, array.gpu) for array in arrays}:
        if gpu is None:
            continue
        if record is None:
            events.append(None)
        elif event := record(gpu):
            events.append(event)
    return events
