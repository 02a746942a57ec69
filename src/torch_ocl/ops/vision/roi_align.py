"""Pooling of regions of interest by bilinear samples."""

from typing import Any

import torch

from torch_ocl.kernels.copy import contiguous, to_dtype, zeros
from torch_ocl.kernels.loops import launch_loops
from torch_ocl.plan import Builder, Divisor, Failure, Kernel, Number, Scalar, View, planner, require
from torch_ocl.plan.dtypes import compute_dtype

_TEMPLATE = "ops/vision/roi_align.cl"
_ORDERED_REGIONS = 32  # for each launch that walks its regions one by one, which keeps it short


@planner("torchvision::roi_align")
def roi_align(
    p: Builder, input: View, regions: View, scale: Scalar, rows: int, columns: int, ratio: int, aligned: bool
) -> View:
    _check(input, regions)
    out = p.empty((regions.sizes[0], input.sizes[1], rows, columns), input.dtype)
    if not all(input.sizes[2:]):
        return zeros(p, out.sizes, out.dtype)
    arguments = _arguments(input, contiguous(p, regions), out, scale, ratio, aligned)
    p.launch_each(Kernel(_TEMPLATE, action="forward"), out.numel, writes=["pooled"], **arguments)
    return out


@planner("torchvision::_roi_align_backward")
def roi_align_backward(
    p: Builder,
    grad: View,
    regions: View,
    scale: Scalar,
    rows: int,
    columns: int,
    images: int,
    channels: int,
    height: int,
    width: int,
    ratio: int,
    aligned: bool,
) -> View:
    _check(grad, regions)
    require(grad.sizes == (regions.sizes[0], channels, rows, columns), "the gradient has the wrong sizes")
    sums = zeros(p, (images, channels, height, width), compute_dtype(grad.dtype))
    grad, regions = contiguous(p, grad), contiguous(p, regions)
    total = regions.sizes[0] if sums.numel else 0
    if total and p.device.is_gpu and sums.dtype == torch.float32 and not p.settings.deterministic:
        arguments = _arguments(sums, regions, grad, scale, ratio, aligned)
        p.launch_each(Kernel(_TEMPLATE, action="atomic"), grad.numel, writes=["image"], **arguments)
    else:
        for first in range(0, total, _ORDERED_REGIONS):
            count = min(_ORDERED_REGIONS, total - first)
            own_regions, own_grad = regions.narrow(0, first, count), grad.narrow(0, first, count)
            arguments = _arguments(sums, own_regions, own_grad, scale, ratio, aligned)
            launch_loops(
                p, Kernel(_TEMPLATE, action="ordered"), channels, writes=["image"], region_count=count, **arguments
            )
    return to_dtype(p, sums, grad.dtype)


def _check(images: View, regions: View) -> None:
    """The two dtypes may differ, as they do under autocast."""
    require(images.ndim == 4 and regions.sizes[1:] == (5,), "expected images, and regions of 5 numbers each")
    require(images.dtype.is_floating_point and regions.dtype.is_floating_point, "expected floating-point tensors")


def _arguments(image: View, regions: View, pooled: View, scale: Scalar, ratio: int, aligned: bool) -> dict[str, Any]:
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
        "scale": Number(scale, image.dtype),
        "ratio": ratio,
        "is_aligned": int(aligned),
        "failure": Failure("a region's batch index is out of range"),
    }
