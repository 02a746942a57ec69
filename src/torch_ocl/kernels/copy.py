"""Copies, casts and fills inside a plan."""

from collections.abc import Sequence

import torch

from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.plan import Builder, Scalar, Tensor
from torch_ocl.plan.dtypes import BITS, compute_dtype


def copy(p: Builder, target: Tensor, source: Tensor) -> Tensor:
    """Broadcasts and casts `source` into `target`."""
    source = source.expand(target.sizes)
    if source.dtype == target.dtype and (source.is_conj, source.is_neg) == (target.is_conj, target.is_neg):
        bits = BITS[min(8, source.dtype.itemsize)]
        map_elements(p, "out = a;", bits, {"out": target.reinterpret(bits)}, {"a": source.reinterpret(bits)})
    elif source.dtype.is_complex or target.dtype.is_complex:
        _copy_complex(p, target, source)
    else:
        _cast(p, target, source, negate=source.is_neg != target.is_neg)
    return target


def fill(p: Builder, target: Tensor, value: Scalar | float) -> Tensor:
    if not isinstance(value, Scalar) and value == 0:
        bits = BITS[min(8, target.dtype.itemsize)]
        map_elements(p, "out = a;", bits, {"out": target.reinterpret(bits)}, {"a": 0})
    else:
        map_elements(p, "out = a;", target.dtype, {"out": target}, {"a": value})
    return target


def zeros(p: Builder, sizes: Sequence[int], dtype: torch.dtype, order: Sequence[int] | None = None) -> Tensor:
    return fill(p, p.empty(sizes, dtype, order), 0)


def to_dtype(p: Builder, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else copy(p, p.empty_like(tensor, dtype), tensor)


def contiguous(p: Builder, tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """`tensor`, or a copy if it is not dense with its dimensions in this order."""
    is_ready = (tensor if order is None else tensor.permute(order)).is_contiguous
    return tensor if is_ready else copy(p, p.empty(tensor.sizes, tensor.dtype, order), tensor)


def reshape(p: Builder, tensor: Tensor, sizes: Sequence[int]) -> Tensor:
    return tensor.try_view(sizes) or contiguous(p, tensor).view(sizes)


def updatable(p: Builder, tensor: Tensor) -> Tensor:
    """`tensor`'s values in memory that the plan may change and return: its own, in an in-place call."""
    destination = None if p.aliases else p.destination(tensor.sizes, tensor.dtype)
    return tensor if destination == tensor else copy(p, destination or p.empty_like(tensor), tensor)


def _cast(p: Builder, target: Tensor, source: Tensor, negate: bool) -> None:
    code = "out = -a;" if negate else "out = a;"
    map_elements(p, code, compute_dtype(source.dtype), {"out": target}, {"a": source}, vectors=True)


def _copy_complex(p: Builder, target: Tensor, source: Tensor) -> None:
    negate = source.is_neg != target.is_neg
    (target_real, target_imaginary), (source_real, source_imaginary) = _parts(target), _parts(source)
    if target.dtype == torch.bool and source_imaginary:
        parts = {"a": source_real, "b": source_imaginary}
        map_elements(p, "out = a != 0 || b != 0;", source_real.dtype, {"out": target}, parts)
        return
    _cast(p, target_real, source_real, negate)
    if target_imaginary and source_imaginary:
        _cast(p, target_imaginary, source_imaginary, negate != (source.is_conj != target.is_conj))
    elif target_imaginary:
        fill(p, target_imaginary, 0)


def _parts(tensor: Tensor) -> tuple[Tensor, Tensor | None]:
    if not tensor.dtype.is_complex:
        return tensor, None
    pairs = tensor.reinterpret(tensor.dtype.to_real())
    return pairs.select(-1, 0), pairs.select(-1, 1)
