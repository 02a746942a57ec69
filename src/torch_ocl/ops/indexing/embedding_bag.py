"""Sums, means and maxima over bags of an embedding table's rows."""

import math
from typing import Any

import torch

from torch_ocl.kernels.copy import contiguous, to_dtype, zeros
from torch_ocl.kernels.indexed import OUT_OF_RANGE
from torch_ocl.ops.indexing.checks import INDEX_DTYPES
from torch_ocl.plan import Builder, Divisor, Failure, Kernel, View, decomposition, planner, require
from torch_ocl.plan.dtypes import compute_dtype

_MODES = ("sum", "mean", "max")

aten = torch.ops.aten


@planner("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    p: Builder,
    weight: View,
    indices: View,
    offsets: View,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    scales: View | None,
    include_last_offset: bool,
    padding_idx: int,
) -> tuple[View, ...]:
    """Returns the result, each index's bag, each bag's size and, for maxima, the rows that won."""
    require(weight.ndim == 2 and weight.dtype.is_floating_point, "the weight must be a floating-point matrix")
    require(indices.ndim in (1, 2) and offsets.ndim == 1, "the indices and offsets must be vectors")
    require({indices.dtype, offsets.dtype} <= set(INDEX_DTYPES), "the indices and offsets must be int32 or int64")
    require(mode in range(len(_MODES)), "the mode is unknown")
    if scales:
        require(_MODES[mode] == "sum", "only a sum takes per-sample weights")
        require((scales.dtype, scales.sizes) == (weight.dtype, (indices.numel,)), "the weights do not match")
    dtype = torch.promote_types(indices.dtype, offsets.dtype)
    out = p.empty((offsets.numel - include_last_offset, weight.sizes[1]), weight.dtype)
    bag_of_index, bag_sizes = zeros(p, [indices.numel], dtype), zeros(p, out.sizes[:1], dtype)
    best_rows = p.empty(out.sizes, dtype) if _MODES[mode] == "max" else zeros(p, bag_sizes.sizes, dtype)
    has_vectors = not p.device.is_gpu and _MODES[mode] != "max" and weight.strides[1] == 1
    width = math.gcd(weight.sizes[1], 16) if has_vectors else 1
    p.launch_each(
        Kernel("ops/indexing/embedding_bag.cl", mode=_MODES[mode], width=width, is_long=True),
        out.numel // width,
        writes=["out", "bag_of_index", "bag_sizes", "best_rows"],
        weight=weight,
        strides=weight.strides,
        rows=weight.sizes[0],
        columns=Divisor(weight.sizes[1] // width),
        indices=contiguous(p, to_dtype(p, indices, dtype)),
        index_count=indices.numel,
        offsets=contiguous(p, to_dtype(p, offsets, dtype)),
        offset_count=offsets.numel,
        scales=scales and contiguous(p, scales),
        padding_row=padding_idx,
        out=out,
        bag_of_index=bag_of_index,
        bag_sizes=bag_sizes,
        best_rows=best_rows,
        bad_index=OUT_OF_RANGE,
        bad_offset=Failure("the offsets must start at 0 and rise to at most the number of indices", False),
    )
    return out, bag_of_index, bag_sizes, best_rows


@decomposition("_embedding_bag_backward")
def embedding_bag_backward(
    grad: torch.Tensor, indices: torch.Tensor, offsets: torch.Tensor, bag_of_index: torch.Tensor, *rest: Any
) -> torch.Tensor:
    bag_sizes, best_rows, num_weights, scale_grad_by_freq, mode, sparse, scales, padding_idx = rest
    bag_of_index = _bag_of_index(indices, offsets, bag_of_index)
    if sparse:
        require(_MODES[mode] != "max", "a maximum has no sparse gradient")
        rows = _shares(grad, bag_of_index, bag_sizes[: len(grad), None], mode, scales).to(grad.dtype)
        return aten.embedding_sparse_backward(rows, indices, num_weights, padding_idx, scale_grad_by_freq)
    return embedding_bag_dense_backward(
        grad, indices, bag_of_index, bag_sizes, best_rows, num_weights, scale_grad_by_freq, mode, scales, padding_idx
    )


@decomposition("_embedding_bag_dense_backward")
def embedding_bag_dense_backward(
    grad: torch.Tensor,
    indices: torch.Tensor,
    bag_of_index: torch.Tensor,
    bag_sizes: torch.Tensor,
    best_rows: torch.Tensor,
    num_weights: int,
    scale_grad_by_freq: bool,
    mode: int,
    scales: torch.Tensor | None,
    padding_idx: int,
) -> torch.Tensor:
    bag_sizes = bag_sizes[: len(grad), None]
    if _MODES[mode] == "max":
        return grad.new_zeros(num_weights, grad.shape[1]).scatter_add_(0, best_rows, grad.where(bag_sizes > 0, 0))
    rows = _shares(grad, bag_of_index, bag_sizes, mode, scales)
    return aten.embedding_dense_backward(rows, indices, num_weights, padding_idx, scale_grad_by_freq).to(grad.dtype)


def _shares(
    grad: torch.Tensor, bag_of_index: torch.Tensor, bag_sizes: torch.Tensor, mode: int, scales: torch.Tensor | None
) -> torch.Tensor:
    """Each index's share of its bag's gradient."""
    shares = grad.to(compute_dtype(grad.dtype)) if _MODES[mode] == "mean" or scales is not None else grad
    if _MODES[mode] == "mean":
        shares = shares / bag_sizes.clamp(min=1)
    rows = shares.index_select(0, bag_of_index)
    if scales is not None:
        rows *= scales[:, None]
    return rows


@decomposition("_embedding_bag_per_sample_weights_backward")
def per_sample_weights_backward(
    grad: torch.Tensor,
    weight: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    bag_of_index: torch.Tensor,
    mode: int,
    padding_idx: int,
) -> torch.Tensor:
    rows = grad.to(compute_dtype(grad.dtype)).index_select(0, _bag_of_index(indices, offsets, bag_of_index))
    return (rows * weight.index_select(0, indices)).sum(1).where(indices != padding_idx, 0).to(grad.dtype)


def _bag_of_index(indices: torch.Tensor, offsets: torch.Tensor, saved: torch.Tensor) -> torch.Tensor:
    """The CPU's forward, which a forced fallback runs, may save an empty tensor instead."""
    if saved.numel() == indices.numel():
        return saved
    return torch.searchsorted(offsets, torch.arange(indices.numel(), device=indices.device), right=True) - 1
