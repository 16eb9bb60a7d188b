"""The .npy header: a magic string, a version, a length, and a Python dict. The array follows."""

import ast
from typing import Any, BinaryIO

from ._arrays import Array
from ._dtypes import BY_NPY, DType
from ._errors import CheckpointError
from ._stored import Stored, brief, checked_bytes, read_exactly

MAGIC = b"\x93NUMPY"
MAX_HEADER_BYTES = 10_000  # NumPy's own limit.
_LENGTH_BYTES = {(1, 0): 2, (2, 0): 4, (3, 0): 4}
_ALIGNMENT = 64


def _dtype_of(description: Any) -> DType:
    if not isinstance(description, str):
        raise CheckpointError("its dtype is structured, and only plain numbers can be loaded")
    order, code = description[:1], description[1:]
    if code.startswith("O"):
        raise CheckpointError("it holds pickled objects, which are never loaded")
    if order not in ("<", ">", "|", "=") or code not in BY_NPY:
        raise CheckpointError(f"it has the unknown dtype {brief(description)}")
    if order == ">" and BY_NPY[code].bits > 8:
        raise CheckpointError(f"its dtype, {description}, is big-endian")
    return BY_NPY[code]


def read_header(file: BinaryIO, file_bytes: int) -> list[Stored]:
    """The file's one array, which has no name and fills the rest of it exactly."""
    start = read_exactly(file, 8, "the magic string")
    if not start.startswith(MAGIC):
        raise CheckpointError("it does not begin as a .npy file does, and may be a pickle")
    length_bytes = _LENGTH_BYTES.get((start[6], start[7]))
    if length_bytes is None:
        raise CheckpointError(f"it has the unknown .npy version {start[6]}.{start[7]}")
    length = int.from_bytes(read_exactly(file, length_bytes, "the header's length"), "little")
    if length > MAX_HEADER_BYTES:
        raise CheckpointError(
            f"its header of {length} bytes is past the limit of {MAX_HEADER_BYTES}"
        )
    text = read_exactly(file, length, "the header").decode("latin-1")
    try:
        header = ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError, OverflowError):
        raise CheckpointError(f"its header is no Python literal: {brief(text.strip())}") from None
    if not isinstance(header, dict) or header.keys() != {"descr", "fortran_order", "shape"}:
        raise CheckpointError("its header does not have just descr, fortran_order and shape")
    if not isinstance(header["fortran_order"], bool):
        raise CheckpointError("its fortran_order is neither True nor False")
    dtype = _dtype_of(header["descr"])
    size = checked_bytes("the array", dtype, header["shape"])
    offset = 8 + length_bytes + length
    if offset + size > file_bytes:
        raise CheckpointError(
            f"it is truncated: the array has {file_bytes - offset} of its {size} bytes"
        )
    if offset + size < file_bytes:
        raise CheckpointError(f"its last {file_bytes - offset - size} bytes belong to no array")
    return [Stored("", dtype, tuple(header["shape"]), offset, size, header["fortran_order"])]


def header_for(array: Array) -> bytes:
    if array.dtype.npy is None:
        raise TypeError(f".npy has no {array.dtype.name}: save it as safetensors")
    order = "|" if array.dtype.bits == 8 else "<"
    text = repr({"descr": order + array.dtype.npy, "fortran_order": False, "shape": array.shape})
    text += " " * (-(len(MAGIC) + 4 + len(text) + 1) % _ALIGNMENT) + "\n"
    return MAGIC + b"\x01\x00" + len(text).to_bytes(2, "little") + text.encode()
