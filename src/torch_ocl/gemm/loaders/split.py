"""Prepares an operand for matrix units: 16-bit planes, in rows of whole, aligned 16-byte chunks."""

from typing import Any

import torch

from torch_ocl.plan import Builder, Capabilities, Divisor, Kernel, View
from torch_ocl.plan.layout import ceil_div, coalesce, round_up

CHUNK = 8  # 16-bit elements in one access
_TILE = 64


def workspace_bound(device: Capabilities) -> int:
    """Larger operands are split a panel at a time."""
    return min(1 << 30, device.memory // 16, device.largest_buffer // 2)


def is_ready(tensor: View) -> bool:
    """Whether matrix units can read it as it is, along its last dimension."""
    outer = (stride for size, stride in zip(tensor.sizes[:-1], tensor.strides[:-1], strict=True) if size > 1)
    is_chunked = tensor.strides[-1] == 1 and all(step % CHUNK == 0 for step in (tensor.sizes[-1], *outer))
    return is_chunked and tensor.dtype.itemsize == 2 and tensor.alignment == 16


def split(p: Builder, tensor: View, planes: int) -> tuple[View, int]:
    """The first plane, whose last dimension is innermost and padded with zeros, and the stride to the next.

    The planes of an fp32 tensor are bf16 and add up to it. A 16-bit tensor is only rearranged, if need be.
    """
    if is_ready(tensor):
        return tensor, 0
    stacked = p.derive(tensor, ("planes", planes), lambda: _split(p, tensor, planes))
    return stacked.select(0, 0), stacked.strides[0]


def _split(p: Builder, tensor: View, planes: int) -> View:
    *outer, length = tensor.sizes
    dtype = torch.bfloat16 if tensor.dtype == torch.float32 else tensor.dtype
    out = p.empty((planes, *outer, round_up(length, CHUNK)), dtype)
    sizes, (strides,) = coalesce(outer, tensor.strides[:-1])
    rows, chunks = tensor.numel // length, ceil_div(length, CHUNK)
    step = tensor.strides[-1]
    is_whole = step == 1 and tensor.alignment == 16 and length % CHUNK == 0
    is_whole &= rows == 1 or all(stride * tensor.dtype.itemsize % 16 == 0 for stride in strides)
    arguments: dict[str, Any] = {
        "source": tensor,
        "out": out,
        "rows": rows,
        "length": length,
        "chunks": Divisor(chunks),
        "sizes": tuple(map(Divisor, sizes)),
        "strides": strides,
        "step": step,
        "plane_stride": out.strides[0],
    }
    if strides[-1] < step and chunks > 2 and p.device.is_gpu and p.device.work_group >= 256:
        tiles_across = ceil_div(length, _TILE)
        kernel = Kernel("gemm/loaders/split_transposing.cl", planes=planes)
        p.launch(
            kernel,
            [ceil_div(rows, _TILE) * tiles_across],
            [256],
            tiles_across=Divisor(tiles_across),
            **arguments,
        )
    else:
        width = 16 // tensor.dtype.itemsize if is_whole else CHUNK  # neighbours' loads then lie side by side
        chunks = out.sizes[-1] // width
        kernel = Kernel("gemm/loaders/split.cl", planes=planes, is_whole=is_whole, width=width)
        p.launch_each(kernel, rows * chunks, **arguments | {"chunks": Divisor(chunks)})
    return out
