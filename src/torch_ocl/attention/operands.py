"""Brings tensors into the form that the kernels read and write: rows of whole, aligned 16-byte vectors."""

from typing import Any

import torch

from torch_ocl.attention.problem import ROW_STEP, Attention
from torch_ocl.attention.tiling import Tiling
from torch_ocl.gemm.loaders.split import split as split_into_planes
from torch_ocl.kernels.copy import contiguous, copy, fill
from torch_ocl.plan import Builder, View
from torch_ocl.plan.layout import round_up


def readable(p: Builder, tensor: View) -> View:
    """`tensor`, or a copy with its rows padded with zeros."""
    *outer, width = tensor.sizes
    steps = [stride for size, stride in zip(outer, tensor.strides, strict=False) if size > 1]
    is_aligned = tensor.alignment == 16 and all(step * tensor.dtype.itemsize % 16 == 0 for step in steps)
    if width % ROW_STEP == 0 and tensor.strides[-1] == 1 and (is_aligned or not p.device.is_gpu):
        return tensor
    padded = p.empty((*outer, round_up(width, ROW_STEP)), tensor.dtype)
    fill(p, padded.narrow(-1, width, -width % ROW_STEP), 0)
    copy(p, padded.narrow(-1, 0, width), tensor)
    return padded


def split(p: Builder, tensor: View, tiling: Tiling) -> View:
    """A readable fp32 tensor as planes of bf16, along a new last dimension. Other tensors stay as they are."""
    if tensor.dtype != torch.float32 or not tiling.is_split_before:
        return tensor
    first, plane_stride = split_into_planes(p, tensor, tiling.planes)
    return first.as_strided((*first.sizes, tiling.planes), (*first.strides, plane_stride))


def readable_bias(p: Builder, problem: Attention, bias: View | None) -> View | None:
    """Broadcast to the scores, with neighbouring keys side by side."""
    if bias is None:
        return None
    bias = bias.expand((problem.batch, problem.heads, problem.queries, problem.keys))
    if bias.strides[-1] == 1 or problem.keys == 1:
        return bias
    distinct = [size if stride else 1 for size, stride in zip(bias.sizes[:3], bias.strides, strict=False)]
    return contiguous(p, bias.as_strided((*distinct, problem.keys), bias.strides)).expand(bias.sizes)


def writable(p: Builder, like: View, width: int) -> View:
    """Room for a result, in `like`'s order of batch, heads and rows: undoing a model's transpose is then free."""
    return p.empty((*like.sizes[:3], round_up(width, ROW_STEP)), like.dtype, _order(like))


def trimmed(p: Builder, result: View, width: int) -> View:
    return contiguous(p, result.narrow(-1, 0, width), _order(result))


def arguments(**tensors: View | None) -> dict[str, Any]:
    """Each tensor with its strides along batch, heads, rows and planes, and the width of its rows."""
    launch: dict[str, Any] = dict(tensors)
    for name, tensor in tensors.items():
        if tensor:
            launch[f"{name}_strides"] = (*tensor.strides[:3], tensor.strides[-1])
            launch[f"{name}_width"] = tensor.sizes[3]
    return launch


def _order(tensor: View) -> list[int]:
    return [0, 1, 2, 3] if tensor.is_expanded else [*(dim for dim in tensor.order if dim != 3), 3]
