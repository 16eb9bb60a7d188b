"""Element types. Each goes by the name that NumPy, JAX and PyTorch share."""

from typing import NamedTuple


class DType(NamedTuple):
    name: str
    bits: int
    safetensors: str | None
    npy: str | None  # The type string without its byte order.
    dlpack: int  # DLDataTypeCode


# Packed two to a byte. PyTorch counts the pairs, and safetensors the numbers.
FLOAT4 = DType("float4_e2m1fn_x2", 4, "F4", None, 17)

ALL = (
    DType("bool", 8, "BOOL", "b1", 6),
    *(DType(f"int{bits}", bits, f"I{bits}", f"i{bits // 8}", 0) for bits in (8, 16, 32, 64)),
    *(DType(f"uint{bits}", bits, f"U{bits}", f"u{bits // 8}", 1) for bits in (8, 16, 32, 64)),
    *(DType(f"float{bits}", bits, f"F{bits}", f"f{bits // 8}", 2) for bits in (16, 32, 64)),
    DType("bfloat16", 16, "BF16", None, 4),
    DType("complex64", 64, "C64", "c8", 5),
    DType("complex128", 128, None, "c16", 5),
    DType("float8_e4m3fn", 8, "F8_E4M3", None, 10),
    DType("float8_e4m3fnuz", 8, "F8_E4M3FNUZ", None, 11),
    DType("float8_e5m2", 8, "F8_E5M2", None, 12),
    DType("float8_e5m2fnuz", 8, "F8_E5M2FNUZ", None, 13),
    DType("float8_e8m0fnu", 8, "F8_E8M0", None, 14),
    FLOAT4,
    # No framework has these two packed, as the file does.
    DType("packed float6_e2m3fn", 6, "F6_E2M3", None, 15),
    DType("packed float6_e3m2fn", 6, "F6_E3M2", None, 16),
)

BY_NAME = {dtype.name: dtype for dtype in ALL}
BY_SAFETENSORS = {dtype.safetensors: dtype for dtype in ALL if dtype.safetensors}
BY_NPY = {dtype.npy: dtype for dtype in ALL if dtype.npy}
BY_DLPACK = {(dtype.dlpack, dtype.bits): dtype for dtype in ALL if dtype.bits % 8 == 0}


def named(name: str) -> DType:
    if name not in BY_NAME:
        raise TypeError(f"its dtype, {name}, is not supported")
    return BY_NAME[name]
