"""Finds the files of a checkpoint, and checks them against each other."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from . import _npy, _safetensors
from ._errors import CheckpointError
from ._stored import Stored, brief, json_object, open_regular

INDEX_SUFFIX = ".safetensors.index.json"
MAX_INDEX_BYTES = 100_000_000


class Shard(NamedTuple):
    path: str
    tensors: list[Stored]
    identity: tuple[int, ...]


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except CheckpointError as problem:
        raise CheckpointError(f"{path}: {problem}") from None


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


def is_index(path: str) -> bool:
    return path.lower().endswith(".json")


def _read_shard(path: str, as_npy: bool = False) -> Shard:
    with _reading(path), open_regular(path) as file:
        status = os.fstat(file.fileno())
        read_header = _npy.read_header if as_npy else _safetensors.read_header
        return Shard(path, read_header(file, status.st_size), _identity(status))


def check_unchanged(shard: Shard) -> None:
    """The tensors are read by path, after the header, so they might be another file's."""
    if _identity(os.stat(shard.path)) != shard.identity:
        raise CheckpointError(f"{shard.path}: it changed while it was being loaded")


def _checked_shard_name(name: object) -> str:
    """Links are followed, since a Hugging Face cache consists of links that leave the folder."""
    if not isinstance(name, str) or not name or not name.isprintable():
        raise CheckpointError(f"{brief(name)} is not the name of a shard")
    if os.path.isabs(name) or os.pardir in name.split("/"):
        raise CheckpointError(f"the shard {brief(name)} leaves the checkpoint's folder")
    return os.path.normpath(name)


def read_index(path: str) -> dict[str, set[str]]:
    """The names of the tensors in each shard, by its path from the index's folder."""
    with _reading(path), open_regular(path) as file:
        if os.fstat(file.fileno()).st_size > MAX_INDEX_BYTES:
            raise CheckpointError(f"it is past an index's limit of {MAX_INDEX_BYTES} bytes")
        weight_map = json_object(file.read(), "it").get("weight_map")
        if not isinstance(weight_map, dict):
            raise CheckpointError("it has no weight_map, so it is no checkpoint's index")
        shards: dict[str, set[str]] = {}
        for tensor, shard in weight_map.items():
            shards.setdefault(_checked_shard_name(shard), set()).add(tensor)
        return shards


def _read_sharded(index: str) -> list[Shard]:
    shards = []
    for name, listed in sorted(read_index(index).items()):
        shard = _read_shard(os.path.join(os.path.dirname(index), name))
        found = {tensor.name for tensor in shard.tensors}
        if missing := listed - found:
            raise CheckpointError(f"{index}: the tensor {brief(min(missing))} is not in {name}")
        if extra := found - listed:
            raise CheckpointError(f"{index}: it does not list {brief(min(extra))} for {name}")
        shards.append(shard)
    return shards


def _only_checkpoint_in(folder: str) -> str:
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    for suffix in (INDEX_SUFFIX, ".safetensors"):
        found = [name for name in names if name.endswith(suffix)]
        if len(found) > 1:
            raise CheckpointError(f"{folder}: name one of its files {brief(found)}")
        if found:
            return os.path.join(folder, found[0])
    raise CheckpointError(f"{folder}: it has no *{INDEX_SUFFIX} or *.safetensors")


def read_checkpoint(path: str) -> list[Shard]:
    """Reads and checks every header, and no tensor."""
    if os.path.isdir(path) and not is_npy(path):
        path = _only_checkpoint_in(path)
    return _read_sharded(path) if is_index(path) else [_read_shard(path, is_npy(path))]
