"""Pooling of regions of interest, by bilinear samples or by whole pixels.

Where it is position-sensitive, each bin reads a channel of its own. Some ops also give notes for their gradient: that
channel, or the pixel that held the maximum.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from torch_ocl.kernels.copy import contiguous, fill, to_dtype, zeros
from torch_ocl.kernels.loops import launch_loops
from torch_ocl.plan import Builder, Divisor, Failure, Kernel, Number, Scalar, View, planner, require
from torch_ocl.plan.dtypes import compute_dtype

_ALIGN, _POOL = "ops/vision/roi_align.cl", "ops/vision/roi_pool.cl"
_ORDERED_REGIONS = 32  # for each launch that walks its regions one by one, which keeps it short


class _Pooling(NamedTuple):
    template: str
    scale: Scalar
    rows: int
    columns: int
    ratio: int = 0
    is_aligned: bool = False
    is_position_sensitive: bool = False

    def kernel(self, action: str) -> Kernel:
        return Kernel(self.template, action=action, is_position_sensitive=self.is_position_sensitive)

    def pooled_sizes(self, regions: View, channels: int) -> tuple[int, ...]:
        if self.is_position_sensitive:
            bins = self.rows * self.columns
            require(bins > 0 and channels % bins == 0, "the channels must be a multiple of the bins")
            channels //= bins
        return regions.sizes[0], channels, self.rows, self.columns


@planner("torchvision::roi_align")
def roi_align(p: Builder, image: View, regions: View, *options: Any) -> View:
    return _forward(p, _Pooling(_ALIGN, *options), image, regions)[0]


@planner("torchvision::_roi_align_backward")
def roi_align_backward(p: Builder, grad: View, regions: View, *options: Any) -> View:
    scale, rows, columns, *sizes, ratio, is_aligned = options
    return _backward(p, _Pooling(_ALIGN, scale, rows, columns, ratio, is_aligned), grad, regions, sizes)


@planner("torchvision::ps_roi_align")
def ps_roi_align(p: Builder, image: View, regions: View, *options: Any) -> tuple[View, View | None]:
    scale, rows, columns, ratio = options
    return _forward(p, _Pooling(_ALIGN, scale, rows, columns, ratio, True, True), image, regions)


@planner("torchvision::_ps_roi_align_backward")
def ps_roi_align_backward(p: Builder, grad: View, regions: View, _: View, *options: Any) -> View:
    scale, rows, columns, ratio, *sizes = options
    return _backward(p, _Pooling(_ALIGN, scale, rows, columns, ratio, True, True), grad, regions, sizes)


@planner("torchvision::roi_pool")
def roi_pool(p: Builder, image: View, regions: View, *options: Any) -> tuple[View, View | None]:
    return _forward(p, _Pooling(_POOL, *options), image, regions)


@planner("torchvision::_roi_pool_backward")
def roi_pool_backward(p: Builder, grad: View, regions: View, best: View, *options: Any) -> View:
    scale, rows, columns, *sizes = options
    require(best.sizes == grad.sizes, "the maxima's places have the wrong sizes")
    return _backward(p, _Pooling(_POOL, scale, rows, columns), grad, regions, sizes, contiguous(p, best))


@planner("torchvision::ps_roi_pool")
def ps_roi_pool(p: Builder, image: View, regions: View, *options: Any) -> tuple[View, View | None]:
    scale, rows, columns = options
    return _forward(p, _Pooling(_POOL, scale, rows, columns, is_position_sensitive=True), image, regions)


@planner("torchvision::_ps_roi_pool_backward")
def ps_roi_pool_backward(p: Builder, grad: View, regions: View, _: View, *options: Any) -> View:
    scale, rows, columns, *sizes = options
    return _backward(p, _Pooling(_POOL, scale, rows, columns, is_position_sensitive=True), grad, regions, sizes)


def _forward(p: Builder, pooling: _Pooling, image: View, regions: View) -> tuple[View, View | None]:
    _check(image, regions)
    out = p.empty(pooling.pooled_sizes(regions, image.sizes[1]), image.dtype)
    notes = p.empty(out.sizes, torch.int32) if pooling.is_position_sensitive or pooling.template == _POOL else None
    if not all(image.sizes[2:]):
        return fill(p, out, 0), notes and fill(p, notes, -1)
    arguments = _arguments(pooling, image, contiguous(p, regions), out)
    p.launch_each(pooling.kernel("forward"), out.numel, writes=["pooled", "notes"], notes=notes, **arguments)
    return out, notes


def _backward(
    p: Builder, pooling: _Pooling, grad: View, regions: View, sizes: Sequence[int], notes: View | None = None
) -> View:
    _check(grad, regions)
    require(grad.sizes == pooling.pooled_sizes(regions, sizes[1]), "the gradient has the wrong sizes")
    sums = zeros(p, sizes, compute_dtype(grad.dtype))
    grad, regions = contiguous(p, grad), contiguous(p, regions)
    total = regions.sizes[0] if sums.numel else 0
    if total and p.device.is_gpu and sums.dtype == torch.float32 and not p.settings.deterministic:
        arguments = _arguments(pooling, sums, regions, grad)
        p.launch_each(pooling.kernel("atomic"), grad.numel, writes=["image"], notes=notes, **arguments)
    else:
        for first in range(0, total, _ORDERED_REGIONS):
            count = min(_ORDERED_REGIONS, total - first)
            arguments = _arguments(pooling, sums, regions.narrow(0, first, count), grad.narrow(0, first, count))
            arguments |= {"region_count": count, "notes": notes and notes.narrow(0, first, count)}
            launch_loops(p, pooling.kernel("ordered"), grad.sizes[1], writes=["image"], **arguments)
    return to_dtype(p, sums, grad.dtype)


def _check(images: View, regions: View) -> None:
    """The two dtypes may differ, as they do under autocast."""
    require(images.ndim == 4 and regions.sizes[1:] == (5,), "expected images, and regions of 5 numbers each")
    require(images.dtype.is_floating_point and regions.dtype.is_floating_point, "expected floating-point tensors")


def _arguments(pooling: _Pooling, image: View, regions: View, pooled: View) -> dict[str, Any]:
    return {
        "image": image,
        "images": image.sizes[0],
        "height": image.sizes[2],
        "width": image.sizes[3],
        "strides": image.strides,
        "regions": regions,
        "pooled": pooled,
        "channels": Divisor(pooled.sizes[1]),
        "bin_rows": Divisor(pooled.sizes[2]),
        "bin_columns": Divisor(pooled.sizes[3]),
        "scale": Number(pooling.scale, image.dtype),
        "ratio": pooling.ratio,
        "is_aligned": int(pooling.is_aligned),
        "failure": Failure("a region's batch index is out of range"),
    }
