"""How each dtype is stored and computed in a kernel."""

from dataclasses import dataclass

import torch

from torch_ocl.plan.errors import Declined


@dataclass(frozen=True)
class CType:
    name: str
    stored: str
    value: str  # what LOAD gives and STORE takes


_C_TYPES = {
    torch.bool: CType("bool8", "uchar", "uchar"),
    torch.uint8: CType("uint8", "uchar", "uchar"),
    torch.int8: CType("int8", "char", "char"),
    torch.int16: CType("int16", "short", "short"),
    torch.uint16: CType("uint16", "ushort", "ushort"),
    torch.int32: CType("int32", "int", "int"),
    torch.uint32: CType("uint32", "uint", "uint"),
    torch.int64: CType("int64", "long", "long"),
    torch.uint64: CType("uint64", "ulong", "ulong"),
    torch.float16: CType("float16", "ushort", "float"),
    torch.bfloat16: CType("bfloat16", "ushort", "float"),
    torch.float32: CType("float32", "float", "float"),
    torch.float64: CType("float64", "double", "double"),
}

BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size, to move values unchanged


def c_type(dtype: torch.dtype) -> CType:
    if dtype not in _C_TYPES:
        raise Declined("it has no kernel for complex numbers" if dtype.is_complex else f"{dtype} has no kernels")
    return _C_TYPES[dtype]


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype
