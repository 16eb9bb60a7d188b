"""load_file()."""

import os
import re
from typing import Any, Literal

from . import _file_copies
from ._checkpoint import check_unchanged, is_npy, read_checkpoint
from ._file_copies import Placed
from ._frameworks import blaming, framework_named
from ._progress import Progress
from ._runtimes import runtime_for


def _gpu_of(device: object, framework: str) -> int | None:
    if device is None:
        return None if framework == "numpy" else 0
    found = re.fullmatch(r"cpu(?::0)?|(cuda)|(?:cuda:)?([0-9]{1,4})", str(device))
    if found is None:
        raise ValueError(f"the device must be a GPU's number, 'cuda:N' or 'cpu', not {device!r}")
    is_gpu = any(found.groups())
    if framework == ("numpy" if is_gpu else "cupy"):
        raise ValueError(f"{framework} has no arrays on the device {device!r}")
    if found[1]:
        return framework_named(framework).current_gpu()
    return int(found[2]) if is_gpu else None


def load_file(
    path: str | os.PathLike[str],
    device: object = None,
    framework: Literal["torch", "cupy", "jax", "numpy"] = "torch",
    *,
    progress: Progress = False,
    keep_cached: bool = False,
) -> Any:
    """Loads a checkpoint as a dict of the framework's tensors, or a .npy file as one tensor.

    `path` is a safetensors file, the index of a sharded checkpoint, a folder with one of those,
    or a .npy file. `device` is a GPU's number, "cuda", "cuda:N", "cpu" or a torch.device; the
    default is GPU 0, and the host for NumPy. `progress` is True for a bar on standard error, or
    a function of the bytes done and the bytes in all. With `keep_cached`, what is read from the
    disk stays in the page cache.

    The tensors are complete on return, and any stream may use them. A damaged checkpoint raises
    CheckpointError before any memory is taken for them.
    """
    gpu = _gpu_of(device, framework)
    name = _file_copies.absolute(path)
    shards = read_checkpoint(name)
    maker = framework_named(framework)
    runtime_for(gpu)  # Of the ways to learn that there is no such GPU, this says it best.
    stored = [tensor for shard in shards for tensor in shard.tensors]
    dtypes = {}
    for tensor in stored:
        if tensor.dtype not in dtypes:
            with blaming(f"the tensor {tensor.name!r} of {name}" if tensor.name else name):
                dtypes[tensor.dtype] = maker.own_dtype(tensor.dtype)

    if gpu is not None and len(stored) > 1:
        maker.reserve([tensor.bytes for tensor in stored], gpu)
    loaded, placed = {}, []
    for shard in shards:
        for tensor in shard.tensors:
            shape = tensor.shape[::-1] if tensor.is_column_major else tensor.shape
            loaded[tensor.name] = made = maker.empty(shape, dtypes[tensor.dtype], gpu)
            placed.append(Placed(maker.describe_new(made), shard.path, tensor.offset))
    _file_copies.read(placed, progress, keep_cached)
    for shard in shards:
        check_unchanged(shard)

    if not is_npy(name):
        return loaded
    return maker.reversed_axes(loaded[""]) if stored[0].is_column_major else loaded[""]
