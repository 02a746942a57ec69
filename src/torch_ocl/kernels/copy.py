"""Copies, casts and fills inside a plan."""

import math
from collections.abc import Sequence

import torch

from torch_ocl.kernels import float8, float64
from torch_ocl.kernels.complex import map_complex
from torch_ocl.kernels.pointwise import MOVE, map_elements
from torch_ocl.kernels.transpose import try_transposing_copy
from torch_ocl.plan import Builder, Declined, Scalar, View
from torch_ocl.plan.dtypes import BITS, compute_dtype
from torch_ocl.plan.layout import coalesce


def copy(p: Builder, target: View, source: View) -> View:
    """Broadcasts and casts `source` into `target`."""
    source = source.expand(target.sizes)
    if source.dtype == target.dtype and (source.is_conj, source.is_neg) == (target.is_conj, target.is_neg):
        target_bits, source_bits = _as_bits(target, source)
        _cast(p, target_bits, source_bits, negate=False)
    elif source.dtype.is_complex or target.dtype.is_complex:
        _copy_complex(p, target, source)
    else:
        _cast(p, target, source, negate=source.is_neg != target.is_neg)
    return target


def fill(p: Builder, target: View, value: Scalar | float) -> View:
    if not isinstance(value, Scalar) and value == 0 and math.copysign(1, value) > 0:
        (bits,) = _as_bits(target)
        map_elements(p, MOVE, bits.dtype, {"out": bits}, {"a": 0})
    elif target.dtype.is_complex and (target.dtype != torch.complex128 or p.device.fp64):
        map_complex(p, MOVE, target.dtype, {"out": target}, {"a": value})
    elif target.dtype.is_complex:
        number = complex(value.value if isinstance(value, Scalar) else value)
        real, imaginary = parts(target)
        fill(p, real, number.real)
        fill(p, imaginary, -number.imag if target.is_conj else number.imag)
    elif target.dtype == torch.float64 and not p.device.fp64:
        float64.fill(p, target, value.value if isinstance(value, Scalar) else value)
    else:
        map_elements(p, MOVE, target.dtype, {"out": target}, {"a": value}, vectors=True)
    return target


def zeros(p: Builder, sizes: Sequence[int], dtype: torch.dtype, order: Sequence[int] | None = None) -> View:
    return fill(p, p.empty(sizes, dtype, order), 0)


def to_dtype(p: Builder, tensor: View, dtype: torch.dtype) -> View:
    return tensor if tensor.dtype == dtype else copy(p, p.empty_like(tensor, dtype), tensor)


def contiguous(p: Builder, tensor: View, order: Sequence[int] | None = None) -> View:
    """`tensor`, or a copy if it is not dense with its dimensions in this order."""
    is_ready = (tensor if order is None else tensor.permute(order)).is_contiguous
    return tensor if is_ready else copy(p, p.empty(tensor.sizes, tensor.dtype, order), tensor)


def reshape(p: Builder, tensor: View, sizes: Sequence[int]) -> View:
    return tensor.try_view(sizes) or contiguous(p, tensor).view(sizes)


def updatable(p: Builder, tensor: View) -> View:
    """`tensor`'s values in memory that the plan may change and return: its own, in an in-place call."""
    destination = None if p.aliases else p.destination(tensor.sizes, tensor.dtype)
    return tensor if destination == tensor else copy(p, destination or p.empty_like(tensor), tensor)


def parts(tensor: View) -> tuple[View, ...]:
    """Views of the real and imaginary parts as they are stored. A real tensor has only the first."""
    if not tensor.dtype.is_complex:
        return (tensor,)
    pairs = tensor.reinterpret(tensor.dtype.to_real())
    return pairs.select(-1, 0), pairs.select(-1, 1)


def join_parts(p: Builder, target: View, real: View, imaginary: View) -> View:
    """Makes a new complex tensor of its parts, which broadcast."""
    if target.dtype == torch.complex64:
        map_complex(p, "out = (C)(a.x, b.x);", target.dtype, {"out": target}, {"a": real, "b": imaginary})
    else:  # copies need no fp64
        for part, source in zip(parts(target), (real, imaginary), strict=True):
            copy(p, part, source)
    return target


def _as_bits(*tensors: View) -> list[View]:
    """Tensors of one dtype and shape, as integers. Where their rows allow, as 32-bit words: those move fastest, and
    every dtype then shares one program."""
    first = tensors[0]
    size = min(8, first.dtype.itemsize)
    if size == 4:
        return [tensor.reinterpret(BITS[size]) for tensor in tensors]
    bits = [tensor.permute(first.order).reinterpret(BITS[size]) for tensor in tensors]
    sizes, layouts = coalesce(bits[0].sizes, *(tensor.strides for tensor in bits))
    lengths = [sizes[-1], *(step for strides in layouts for step in strides[:-1])]
    is_aligned = all(tensor.alignment >= 4 for tensor in bits) and all(length * size % 4 == 0 for length in lengths)
    if not is_aligned or any(strides[-1] != 1 for strides in layouts):
        return bits
    word_sizes = (*sizes[:-1], sizes[-1] * size // 4)
    return [
        View(
            tensor.memory,
            torch.int32,
            word_sizes,
            (*(step * size // 4 for step in strides[:-1]), 1),
            tensor.byte_offset,
        )
        for tensor, strides in zip(bits, layouts, strict=True)
    ]


def _cast(p: Builder, target: View, source: View, negate: bool) -> None:
    if source.dtype in float8.DTYPES or target.dtype in float8.DTYPES:
        _cast_float8(p, target, source, negate)
    elif torch.float64 in (source.dtype, target.dtype) and not p.device.fp64:
        float64.cast(p, target, source, negate)
    elif negate or not try_transposing_copy(p, target, source):
        code = "out = -a;" if negate else MOVE
        map_elements(p, code, compute_dtype(source.dtype), {"out": target}, {"a": source}, vectors=True)


def _cast_float8(p: Builder, target: View, source: View, negate: bool) -> None:
    if negate:
        raise Declined("8-bit floats have no arithmetic")
    if compute_dtype(target.dtype) == torch.float32:
        float8.decode(p, target, source)
    elif compute_dtype(source.dtype) == torch.float32:
        float8.encode(p, target, source)
    else:
        copy(p, target, to_dtype(p, source, torch.float32))


def _copy_complex(p: Builder, target: View, source: View) -> None:
    if target.dtype == torch.complex64 and source.dtype in (torch.complex64, torch.float32):
        map_complex(p, MOVE, target.dtype, {"out": target}, {"a": source})
        return
    negate = source.is_neg != target.is_neg
    targets, sources = parts(target), parts(source)
    if target.dtype == torch.bool:
        bits = BITS[sources[0].dtype.itemsize]
        inputs = {"a": sources[0].reinterpret(bits), "b": sources[1].reinterpret(bits)}
        without_sign = f"(a | b) & {torch.iinfo(bits).max}l"
        map_elements(p, f"out = {without_sign};", bits, {"out": target}, inputs)
        return
    _cast(p, targets[0], sources[0], negate)
    if target.dtype.is_complex and source.dtype.is_complex:
        _cast(p, targets[1], sources[1], negate != (source.is_conj != target.is_conj))
    elif target.dtype.is_complex:
        fill(p, targets[1], 0)
