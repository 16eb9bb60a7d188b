"""The safetensors header: its length in eight bytes, then JSON. The tensors follow without gaps."""

import json
from collections.abc import Mapping
from typing import Any, BinaryIO

from ._arrays import Array
from ._dtypes import BY_SAFETENSORS
from ._errors import CheckpointError
from ._stored import Stored, brief, checked_bytes, is_count, json_object, read_exactly

MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
METADATA = "__metadata__"

# How files that are often taken for safetensors begin.
_LOOKALIKES = {
    b"PK\x03\x04": "a zip archive, such as torch.save's pickles or an .npz file",
    b"\x80\x02": "a pickle",
    b"\x80\x03": "a pickle",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
    b"version ": "a Git LFS pointer, whose file has not been fetched",
    b"\x93NUMPY": "a .npy file under another name",
    b"GGUF": "a GGUF file",
}


def _entry(name: str, fields: Any, data_offset: int) -> Stored:
    subject = f"the tensor {brief(name)}"
    if not isinstance(fields, dict) or not {"dtype", "shape", "data_offsets"} <= fields.keys():
        raise CheckpointError(f"{subject} lacks a dtype, a shape or data_offsets")
    dtype = BY_SAFETENSORS.get(fields["dtype"]) if isinstance(fields["dtype"], str) else None
    if dtype is None:
        raise CheckpointError(f"{subject} has the unknown dtype {brief(fields['dtype'])}")
    size = checked_bytes(subject, dtype, fields["shape"])
    offsets = fields["data_offsets"]
    if not isinstance(offsets, list) or len(offsets) != 2 or not all(map(is_count, offsets)):
        raise CheckpointError(f"{subject} has the offsets {brief(offsets)}, which are no range")
    if offsets[1] - offsets[0] != size:
        raise CheckpointError(
            f"{subject} has the offsets {offsets}, but its shape and dtype make {size} bytes"
        )
    return Stored(name, dtype, tuple(fields["shape"]), data_offset + offsets[0], size)


def _check_layout(tensors: list[Stored], data_offset: int, file_bytes: int) -> None:
    end, last = data_offset, ""
    for tensor in tensors:
        if tensor.offset < end:
            raise CheckpointError(f"the tensors {brief(last)} and {brief(tensor.name)} overlap")
        if tensor.offset + tensor.bytes > file_bytes:
            raise CheckpointError(
                f"it is truncated: the tensor {brief(tensor.name)} ends at byte "
                f"{tensor.offset + tensor.bytes}, past the end of the file at {file_bytes}"
            )
        if tensor.offset > end:
            raise CheckpointError(
                f"{tensor.offset - end} bytes before {brief(tensor.name)} belong to no tensor"
            )
        end, last = tensor.offset + tensor.bytes, tensor.name
    if end != file_bytes:
        raise CheckpointError(f"its last {file_bytes - end} bytes belong to no tensor")


def read_header(file: BinaryIO, file_bytes: int) -> list[Stored]:
    """The tensors in the file's order. They fill the rest of it exactly."""
    start = read_exactly(file, 8, "the header's length")
    length = int.from_bytes(start, "little")
    if length > MAX_HEADER_BYTES:
        for magic, kind in _LOOKALIKES.items():
            if start.startswith(magic):
                raise CheckpointError(f"it is not safetensors, and looks like {kind}")
        raise CheckpointError(
            f"it is not safetensors, or its header of {length} bytes is past the limit of "
            f"{MAX_HEADER_BYTES}"
        )
    if 8 + length > file_bytes:
        raise CheckpointError(
            f"it is truncated: its header of {length} bytes passes the end of the file"
        )
    header = json_object(read_exactly(file, length, "the header"), "its header", "utf-8")
    metadata = header.pop(METADATA, None)
    if metadata is not None and not _is_metadata(metadata):
        raise CheckpointError(f"its {METADATA} does not map strings to strings")
    tensors = [_entry(name, fields, 8 + length) for name, fields in header.items()]
    tensors.sort(key=lambda tensor: (tensor.offset, tensor.bytes))
    _check_layout(tensors, 8 + length, file_bytes)
    return tensors


def _is_metadata(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(text, str) for pair in value.items() for text in pair
    )


def lay_out(
    arrays: Mapping[str, Array], metadata: Mapping[str, str] | None
) -> tuple[bytes, list[Array]]:
    """The header, and the arrays in the order that they follow it."""
    if metadata is not None and not _is_metadata(metadata):
        raise TypeError("the metadata must map strings to strings")
    header: dict[str, object] = {} if metadata is None else {METADATA: dict(metadata)}
    # The widest first, so that every tensor is aligned for readers that map the file.
    ordered = sorted(arrays.items(), key=lambda item: -item[1].dtype.bits)
    end = 0
    for name, array in ordered:
        if not isinstance(name, str) or name == METADATA:
            raise ValueError(f"{name!r} cannot be the name of a tensor")
        if array.dtype.safetensors is None:
            raise TypeError(f"the tensor {name!r}: safetensors has no {array.dtype.name}")
        header[name] = {
            "dtype": array.dtype.safetensors,
            "shape": array.shape,
            "data_offsets": (end, end + array.bytes),
        }
        end += array.bytes
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(f"a header of {len(text)} bytes is past the limit of {MAX_HEADER_BYTES}")
    return len(text).to_bytes(8, "little") + text, [array for _, array in ordered]
