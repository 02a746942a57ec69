"""Casts, fills and reciprocals of float64 on a device without fp64. They work on bit patterns."""

import struct

import torch

from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.plan import Builder, View


def cast(p: Builder, target: View, source: View, negate: bool) -> None:
    if source.dtype == torch.float64:
        bits = "(a ^ SIGN_MASK)" if negate else "a"
        if target.dtype == torch.float64:
            value = bits
        elif target.dtype == torch.bool:
            value = "(a & ~SIGN_MASK) != 0"
        else:
            value = f"{'float' if target.dtype.is_floating_point else 'long'}_from_float64({bits})"
    else:
        kind = "float" if source.dtype.is_floating_point else "long" if source.dtype.is_signed else "ulong"
        value = f"float64_from_{kind}({'-a' if negate else 'a'})"
    _map(p, value, target, source)


def reciprocal(p: Builder, target: View, source: View) -> View:
    """The one piece of float64 arithmetic in a mixed-precision step: GradScaler inverts its scale so."""
    _map(p, "float64_reciprocal(a)", target, source)
    return target


def fill(p: Builder, target: View, value: float) -> None:
    (bits,) = struct.unpack("q", struct.pack("d", value))
    map_elements(p, "out = a;", torch.int64, {"out": _bits(target)}, {"a": bits})


def _map(p: Builder, value: str, target: View, source: View) -> None:
    outputs, inputs = {"out": _bits(target)}, {"a": _bits(source)}
    map_elements(
        p, f"out = {value};", torch.int64, outputs, inputs, own_type=("out", "a"), includes=("kernels/float64.cl",)
    )


def _bits(tensor: View) -> View:
    return tensor.reinterpret(torch.int64) if tensor.dtype == torch.float64 else tensor
