"""What the readers of the file formats share."""

import json
import math
import os
import reprlib
import stat
from typing import Any, BinaryIO, NamedTuple

from ._dtypes import DType
from ._errors import CheckpointError

MAX_DIMENSIONS = 64

_brief = reprlib.Repr()
_brief.maxstring = 200


def brief(value: object) -> str:
    """A value from a file, cut to fit in a message."""
    try:
        return _brief.repr(value)
    except ValueError:  # Python refuses to print a number of thousands of digits.
        return "..."


class Stored(NamedTuple):
    """A tensor in a file. `offset` counts from the file's start."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    offset: int
    bytes: int
    is_column_major: bool = False


def open_regular(path: str) -> BinaryIO:
    """Opening a pipe would block, and its bytes could not be read a second time."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise CheckpointError("it is not a regular file")
    return open(path, "rb")


def read_exactly(file: BinaryIO, count: int, what: str) -> bytes:
    data = file.read(count)
    if len(data) != count:
        raise CheckpointError(f"it is truncated: {what} has {len(data)} of its {count} bytes")
    return data


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


def checked_bytes(subject: str, dtype: DType, shape: Any) -> int:
    """The size of a tensor whose shape came from a file."""
    if not isinstance(shape, list | tuple) or not all(map(is_count, shape)):
        raise CheckpointError(f"{subject} has the shape {brief(shape)}, which is no list of sizes")
    if len(shape) > MAX_DIMENSIONS:
        raise CheckpointError(f"{subject} has more than {MAX_DIMENSIONS} dimensions")
    if not is_count(math.prod(filter(None, shape)) * dtype.bits):
        raise CheckpointError(f"{subject} has the shape {brief(shape)}, whose size overflows")
    if (shape[-1] if shape else 1) * dtype.bits % 8:
        raise CheckpointError(f"{subject} has rows of {dtype.name} that end inside a byte")
    size: int = math.prod(shape) * dtype.bits // 8
    return size


def _checked_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise CheckpointError(f"the key {brief(key)} comes twice")
        for text in (key, value):
            if isinstance(text, str):
                text.encode()  # Fails for half a surrogate pair, which json lets through.
        found[key] = value
    return found


def _refuse_constant(name: str) -> None:
    raise CheckpointError(f"{name} is no number")


def json_object(data: bytes, what: str, encoding: str | None = None) -> dict[str, Any]:
    """Without an encoding, it may be any that JSON allows, with a byte order mark."""
    try:
        text: str | bytes = data.decode(encoding) if encoding else data
        value = json.loads(text, object_pairs_hook=_checked_object, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as problem:
        raise CheckpointError(f"{what} is not valid JSON: {problem}") from None
    if not isinstance(value, dict):
        raise CheckpointError(f"{what} is not a JSON object")
    return value
