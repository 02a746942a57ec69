"""Casts from and to 8-bit floats, in which large models keep their weights. They have no arithmetic."""

import math
from typing import NamedTuple

import torch

from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.plan import Builder, View


class Format(NamedTuple):
    digits: int  # after the point
    bias: int
    is_nan: str  # a C condition on `bits` and their `magnitude`
    is_infinite: str = "false"


FORMATS = {
    torch.float8_e4m3fn: Format(3, 7, "magnitude == 0x7f"),
    torch.float8_e5m2: Format(2, 15, "magnitude > 0x7c", "magnitude == 0x7c"),
    torch.float8_e4m3fnuz: Format(3, 8, "bits == 0x80"),
    torch.float8_e5m2fnuz: Format(2, 16, "bits == 0x80"),
}
DTYPES = tuple(FORMATS)


def decode(p: Builder, target: View, source: View) -> None:
    """The other side of both casts is a float of 16 or 32 bits."""
    digits, bias, is_nan, is_infinite = FORMATS[source.dtype]
    code = f"""
        const uint magnitude = bits & 0x7f;
        const float normal = as_float((magnitude << {23 - digits}) + {(127 - bias) << 23}u);
        float value = magnitude < {1 << digits} ? magnitude * 0x1p{1 - bias - digits}f : normal;
        value = {is_nan} ? NAN : {is_infinite} ? INFINITY : value;
        out = as_float(as_uint(value) | (uint)(bits & 0x80) << 24);"""
    map_elements(p, code, torch.float32, {"out": target}, {"bits": source.reinterpret(torch.uint8)}, own_type=["bits"])


def encode(p: Builder, target: View, source: View) -> None:
    """Rounds to nearest even. What is out of range goes as in this version of PyTorch, which may saturate."""
    digits, bias, *_ = FORMATS[target.dtype]
    largest, overflow, infinity, nan, minus_zero = (
        _bits_of(value, target.dtype) for value in (torch.finfo(target.dtype).max, 1e30, math.inf, math.nan, -0.0)
    )
    dropped = 23 - digits
    code = f"""
        const uint word = as_uint(a) & 0x7fffffff, sign = as_uint(a) >> 24 & 0x80;
        const uint rounded = (word + {(1 << dropped - 1) - 1}u + (word >> {dropped} & 1)) >> {dropped};
        const uint normal = rounded - {(127 - bias) << digits}u;
        uint magnitude = fabs(a) < 0x1p{1 - bias}f ? (uint)rint(fabs(a) * 0x1p{bias - 1 + digits}f) : normal;
        magnitude = a != a ? {nan} : isinf(a) ? {infinity} : magnitude > {largest} ? {overflow} : magnitude;
        bits = magnitude | (magnitude ? sign : sign & {minus_zero});"""
    map_elements(p, code, torch.float32, {"bits": target.reinterpret(torch.uint8)}, {"a": source}, own_type=["bits"])


def _bits_of(value: float, dtype: torch.dtype) -> int:
    return int(torch.tensor(value, dtype=torch.float32, device="cpu").to(dtype).view(torch.uint8))
