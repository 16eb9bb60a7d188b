"""save_file(). Nothing takes an old file's place until all of the new checkpoint is on the disk."""

import contextlib
import errno
import json
import os
import re
import stat
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import _file_copies, _npy, _safetensors
from ._arrays import Array
from ._checkpoint import INDEX_SUFFIX, is_index, is_npy, read_index
from ._errors import CheckpointError
from ._file_copies import Placed
from ._frameworks import blaming, describe
from ._progress import Progress
from ._runtimes import delaying_exit

DEFAULT_SHARD_BYTES = 5_000_000_000


class _Planned(NamedTuple):
    path: str
    header: bytes
    arrays: Sequence[Array] = ()


def _token() -> str:
    return os.urandom(4).hex()


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _mode_to_keep(path: str) -> int | None:
    """Refuses what could not be written in place, though a rename would replace it."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise ValueError(f"{path} is not a regular file")
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    return stat.S_IMODE(mode)


def _blame(failure: OSError, draft: str, path: str) -> None:
    """Makes a failure of a draft, soon to be removed, name the file that was asked for."""
    if failure.errno and os.path.basename(draft) in str(failure):
        failure.filename, failure.strerror = path, os.strerror(failure.errno)
        failure.args = (failure.errno, failure.strerror)


@delaying_exit()
def _write(files: Sequence[_Planned], progress: Progress) -> None:
    """Only the last file may exist already. Its rename is what makes the others count."""
    mode = _mode_to_keep(files[-1].path)
    folder = os.path.dirname(files[-1].path)
    drafts = [os.path.join(folder, f".sluice-{_token()}{_token()}.part") for _ in files]
    is_renaming = False
    try:
        placed = []
        for file, draft in zip(files, drafts):
            with open(draft, "xb") as opened:
                if mode is not None:  # Before the data, which may be private.
                    os.chmod(draft, mode | stat.S_IRUSR | stat.S_IWUSR)
                opened.write(file.header)
            offset = len(file.header)
            for array in file.arrays:
                placed.append(Placed(array, draft, offset))
                offset += array.bytes
        _file_copies.write(placed, progress)
        for draft in drafts:
            _sync(draft)
        is_renaming = True
        for file, draft in zip(files, drafts):
            os.replace(draft, file.path)
    except BaseException as failure:
        if isinstance(failure, OSError) and not is_renaming:
            for file, draft in zip(files, drafts):
                _blame(failure, draft, file.path)
        if is_renaming and os.path.exists(drafts[-1]):
            for file in files[:-1]:
                _remove(file.path)
        for draft in drafts:
            _remove(draft)
        raise
    with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
        _sync(folder)


def _split(arrays: Mapping[str, Array], max_bytes: int) -> list[dict[str, Array]]:
    shards: list[dict[str, Array]] = []
    used = 0
    for name, array in arrays.items():
        if not shards or used + array.bytes > max_bytes:
            shards.append({})
            used = 0
        shards[-1][name] = array
        used += array.bytes
    return shards


def _save_sharded(
    shards: Sequence[Mapping[str, Array]],
    index: str,
    metadata: Mapping[str, str] | None,
    progress: Progress,
) -> None:
    folder, index_name = os.path.split(index)
    stem = index_name.removesuffix(INDEX_SUFFIX)
    names = [f"{stem}-{number + 1:05}-of-{len(shards):05}" for number in range(len(shards))]
    is_taken = any(os.path.lexists(os.path.join(folder, f"{n}.safetensors")) for n in names)
    ending = f"-{_token()}.safetensors" if is_taken else ".safetensors"
    files, weight_map = [], {}
    for name, shard in zip(names, shards):
        path = os.path.join(folder, name + ending)
        files.append(_Planned(path, *_safetensors.lay_out(shard, metadata)))
        weight_map.update(dict.fromkeys(shard, name + ending))
    total = sum(array.bytes for shard in shards for array in shard.values())
    text = json.dumps({"metadata": {"total_size": total}, "weight_map": weight_map}, indent=2)
    try:
        old_names = read_index(index).keys() - weight_map.values()
    except (FileNotFoundError, CheckpointError):
        old_names = set()

    _write([*files, _Planned(index, f"{text}\n".encode())], progress)
    # A shard with another kind of name may be part of another checkpoint too.
    own_name = re.compile(re.escape(stem) + r"-\d+-of-\d+(-[0-9a-f]{8})?\.safetensors")
    for name in filter(own_name.fullmatch, old_names):
        _remove(os.path.join(folder, name))


def _describe_all(tensors: Any) -> dict[str, Array]:
    if not isinstance(tensors, Mapping):
        raise TypeError(f"safetensors needs a dict of tensors, not a {type(tensors).__name__}")
    arrays = {}
    for name, tensor in tensors.items():
        with blaming(f"the tensor {name!r}"):
            arrays[name] = describe(tensor)
    return arrays


def save_file(
    tensors: Any,
    path: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
    *,
    progress: Progress = False,
    max_shard_bytes: int | None = None,
) -> None:
    """Saves a dict of tensors as safetensors, or one tensor if `path` ends in .npy.

    If `path` ends in .safetensors.index.json, it is the index of shards that are written beside
    it, each with at most `max_shard_bytes` (5 GB by default) or a single tensor. `progress` is as
    for load_file().

    The tensors are read after the work so far on the framework's current stream. The files are
    on the disk on return, and a save that fails leaves the old checkpoint whole.
    """
    name = _file_copies.absolute(path)
    if is_index(name):
        if not name.endswith(INDEX_SUFFIX):
            raise ValueError(f"the name of an index must end in {INDEX_SUFFIX}")
        limit = DEFAULT_SHARD_BYTES if max_shard_bytes is None else max_shard_bytes
        if isinstance(limit, str) or limit <= 0:
            raise ValueError("max_shard_bytes must be a positive number")
        _save_sharded(_split(_describe_all(tensors), limit), name, metadata, progress)
        return
    if max_shard_bytes is not None:
        raise ValueError(f"max_shard_bytes needs a path that ends in {INDEX_SUFFIX}")
    if is_npy(name):
        if metadata is not None or isinstance(tensors, Mapping):
            raise TypeError("a .npy file holds one tensor, with no name and no metadata")
        with blaming("the tensor"):
            arrays = [describe(tensors)]
        header = _npy.header_for(arrays[0])
    else:
        header, arrays = _safetensors.lay_out(_describe_all(tensors), metadata)
    _write([_Planned(name, header, arrays)], progress)
