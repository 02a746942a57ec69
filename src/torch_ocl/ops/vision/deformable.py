"""Deformable convolution: the sampled windows of a few images at a time, times the weights."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from torch_ocl import gemm
from torch_ocl.kernels.copy import contiguous, to_dtype, zeros
from torch_ocl.kernels.loops import launch_loops
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.reduction import sum_into
from torch_ocl.plan import Builder, Declined, Divisor, Kernel, View, planner, require
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import ceil_div

_TEMPLATE = "ops/vision/deformable.cl"
_WORKSPACE = 1 << 26  # elements of windows, or of each image's weight gradient, unless one image needs more
_RUN = 16  # channels that share the work of locating a tap


class _Windows:
    """A call's geometry. Its tensors' dtypes may differ, as they do under autocast."""

    def __init__(self, p: Builder, image: View, weight: View, offsets: View, masks: View, *options: Any) -> None:
        *geometry, self.weight_groups, self.groups, has_masks = options
        stride, padding, dilation = (tuple(geometry[at : at + 2]) for at in (0, 2, 4))
        given = [image, weight, offsets, *[masks] * has_masks]
        require(all(x.ndim == 4 and x.dtype.is_floating_point for x in given), "expected floats in four dimensions")
        require(
            min(*stride, *dilation, *weight.sizes[2:], self.weight_groups, self.groups) > 0, "a size is not positive"
        )
        self.images, self.channels, *extent = image.sizes
        self.filters, self.taps = weight.sizes[0], math.prod(weight.sizes[2:])
        require(weight.sizes[1] * self.weight_groups == self.channels, "the weight has other channels than the input")
        require(not (self.filters % self.weight_groups or self.channels % self.groups), "the groups are uneven")
        axes = zip(extent, weight.sizes[2:], stride, padding, dilation, strict=True)
        self.out = tuple((size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in axes)
        require(min(padding) >= 0 and min(self.out) > 0, "the padding is negative, or the output is empty")
        require(offsets.sizes == (self.images, 2 * self.groups * self.taps, *self.out), "the offsets' sizes are wrong")
        require(not has_masks or masks.sizes == (self.images, self.groups * self.taps, *self.out), "wrong masks")
        if not (weight.numel and all(extent)):
            raise Declined("the weight or the images are empty")
        self.p, self.places, self.dtype = p, math.prod(self.out), torch.promote_types(image.dtype, weight.dtype)
        self.image, self.offsets = contiguous(p, image), contiguous(p, offsets)
        self.masks = contiguous(p, masks) if has_masks else None
        self.weight = self.by_group(to_dtype(p, weight, self.dtype).unsqueeze(0)).select(0, 0)
        self._geometry = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "height": extent[0],
            "width": extent[1],
            "kernel_width": Divisor(weight.sizes[3]),
            "out_width": Divisor(self.out[1]),
            "taps": Divisor(self.taps),
            "places": Divisor(self.places),
            "groups": Divisor(self.groups),
            "group_channels": self.channels // self.groups,
        }

    def by_group(self, x: View) -> View:
        """[batch, rows, ...] as a matrix for each of the weight's groups."""
        sizes = x.sizes[0], self.weight_groups, x.sizes[1] // self.weight_groups, math.prod(x.sizes[2:])
        return contiguous(self.p, x).view(sizes)

    def parts(self) -> Iterator[tuple[int, int]]:
        """The first image and the count of each."""
        step = max(_WORKSPACE // max(self.channels * self.taps * self.places, self.weight.numel), 1)
        return ((first, min(step, self.images - first)) for first in range(0, self.images, step))

    def empty(self, count: int) -> View:
        return self.by_group(self.p.empty((count, self.channels * self.taps, self.places), self.dtype))

    def launch(self, action: str, first: int, columns: View, **written: View | None) -> View:
        count, group_channels = columns.sizes[0], self.channels // self.groups
        tensors = {"image": self.image, "offsets": self.offsets, "masks": self.masks} | written
        arguments: dict[str, Any] = {name: x and x.narrow(0, first, count) for name, x in tensors.items()}
        arguments |= self._geometry | {"columns": columns, "writes": list(written) or ["columns"]}
        kernel = Kernel(_TEMPLATE, action=action)
        if action == "ordered":
            launch_loops(self.p, kernel, count * self.channels, **arguments)
        else:
            length = group_channels if action == "offsets" else _RUN
            runs = ceil_div(group_channels, length)
            items = count * self.groups * runs * self.taps * self.places
            self.p.launch_each(kernel, items, runs=Divisor(runs), run_length=length, **arguments)
        return columns


@planner("torchvision::deform_conv2d")
def deform_conv2d(p: Builder, image: View, weight: View, offsets: View, masks: View, bias: View, *options: Any) -> View:
    windows = _Windows(p, image, weight, offsets, masks, *options)
    require(bias.sizes == (windows.filters,), "each filter needs one bias")
    out = p.empty((windows.images, windows.filters, *windows.out), windows.dtype)
    epilogue = gemm.Epilogue(windows.by_group(to_dtype(p, bias, windows.dtype).unsqueeze(0)))
    for first, count in windows.parts():
        columns = windows.launch("sample", first, windows.empty(count))
        gemm.matmul(p, windows.by_group(out).narrow(0, first, count), windows.weight, columns, epilogue)
    return to_dtype(p, out, image.dtype)


@planner("torchvision::_deform_conv2d_backward")
def deform_conv2d_backward(
    p: Builder, grad: View, image: View, weight: View, offsets: View, masks: View, bias: View, *options: Any
) -> tuple[View, ...]:
    windows = _Windows(p, image, weight, offsets, masks, *options)
    require(grad.sizes == (windows.images, windows.filters, *windows.out), "the gradient has the wrong sizes")
    grads = windows.by_group(to_dtype(p, grad, windows.dtype))
    grad_image = zeros(p, image.sizes, compute_dtype(windows.dtype))
    grad_offsets, grad_masks = p.empty(offsets.sizes, offsets.dtype), zeros(p, masks.sizes, masks.dtype)
    is_atomic = p.device.is_gpu and grad_image.dtype == torch.float32 and not p.settings.deterministic
    grad_weight = zeros(p, weight.sizes, grad_image.dtype)
    for first, count in windows.parts():
        own = grads.narrow(0, first, count)
        columns = gemm.matmul(p, windows.empty(count), windows.weight.transpose(-1, -2), own)
        windows.launch("offsets", first, columns, grad_offsets=grad_offsets, grad_masks=windows.masks and grad_masks)
        windows.launch("atomic" if is_atomic else "ordered", first, columns, image=grad_image)
        columns = windows.launch("sample", first, windows.empty(count))
        by_image = p.empty((count, *weight.sizes), windows.dtype)
        gemm.matmul(p, windows.by_group(by_image), own, columns.transpose(-1, -2))
        part = sum_into(p, p.empty_like(grad_weight), by_image, [0])
        map_elements(p, "total += part;", part.dtype, {"total": grad_weight}, {"total": grad_weight, "part": part})
    grad_bias = sum_into(p, p.empty((windows.filters,), bias.dtype), grad, [0, 2, 3])
    grad_weight = to_dtype(p, grad_weight, weight.dtype)
    return to_dtype(p, grad_image, image.dtype), grad_weight, grad_offsets, grad_masks, grad_bias
