"""Convolution and its gradients. conv/ has the solvers."""

from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.conv.geometry import Direction, Geometry, Operands
from torch_ocl.conv.planning import convolve
from torch_ocl.conv.shapes import directed, forward_geometry
from torch_ocl.gemm import Epilogue
from torch_ocl.kernels.copy import contiguous, zeros
from torch_ocl.kernels.reduction import sum_into
from torch_ocl.plan import Builder, View, planner, require
from torch_ocl.plan.layout import Shape

_SMALL_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32)


@planner("convolution")
def convolution(p: Builder, input: View, weight: View, bias: View | None, *options: Any) -> View:
    return finished_convolution(p, lambda result: None, input, weight, bias, *options)[0]


def finished_convolution(
    p: Builder,
    finish_for: Callable[[View], Epilogue[View] | None],
    input: View,
    weight: View,
    bias: View | None,
    *options: Any,
) -> tuple[View, bool]:
    """`finish_for(result)` may offer statements to the solver. Also returns whether they were applied."""
    geometry = _geometry(p, input, weight, *options)
    sizes = geometry.written_sizes
    require(bias is None or (bias.sizes, bias.dtype) == (sizes[1:2], input.dtype), "the bias does not match")
    if input.sizes[1] == 0:  # as on the CPU, no channels in gives no channels out
        return p.empty((sizes[0], 0, *sizes[2:]), input.dtype), False
    if 0 in sizes:
        return p.empty(sizes, input.dtype), False
    result = p.empty(sizes, input.dtype, geometry.order)
    input, weight = contiguous(p, input, geometry.order), contiguous(p, weight, geometry.order)
    finish = finish_for(result) if geometry.direction == "forward" else None
    has_hook = _compute(p, geometry, "forward", input, weight, result, bias and contiguous(p, bias), finish)
    return result, has_hook and finish is not None


@planner("convolution_backward")
def convolution_backward(
    p: Builder, grad_output: View, input: View, weight: View, bias_sizes: Shape | None, *options_and_mask: Any
) -> tuple[View | None, View | None, View | None]:
    *options, output_mask = options_and_mask
    geometry = _geometry(p, input, weight, *options)
    channels = geometry.written_sizes[1]
    require(grad_output.dtype == input.dtype, "grad_output has another dtype")
    if input.numel == 0 or weight.numel == 0:
        shapes = zip(output_mask, (input.sizes, weight.sizes, (channels,)), strict=True)
        grad_input, grad_weight, grad_bias = (zeros(p, sizes, input.dtype) if want else None for want, sizes in shapes)
        return grad_input, grad_weight, grad_bias
    require(grad_output.sizes == geometry.written_sizes, "grad_output has the wrong shape")

    order = geometry.order
    grad_output = contiguous(p, grad_output, order)
    grad_input = grad_weight = grad_bias = None
    if output_mask[0]:
        grad_input = p.empty(input.sizes, input.dtype, order)
        _compute(p, geometry, "backward_data", grad_input, contiguous(p, weight, order), grad_output)
    if output_mask[1]:
        grad_weight = p.empty(weight.sizes, input.dtype, order)
        _compute(p, geometry, "backward_weights", contiguous(p, input, order), grad_weight, grad_output)
    if output_mask[2]:
        grad_bias = sum_into(p, p.empty((channels,), input.dtype), grad_output, (0, *range(2, input.ndim)))
    return grad_input, grad_weight, grad_bias


def _compute(
    p: Builder,
    forward: Geometry,
    direction: Direction,
    input: View,
    weight: View,
    output: View,
    bias: View | None = None,
    finish: Epilogue[View] | None = None,
) -> bool:
    """The direction and tensors are named as the caller sees them, transposed or not."""
    if forward.direction == "backward_data":
        input, output = output, input
    return convolve(p, directed(forward, direction), Operands(input, weight, output, bias, finish or Epilogue()))


def _geometry(
    p: Builder,
    input: View,
    weight: View,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
) -> Geometry:
    dtype = input.dtype
    require(weight.dtype == dtype, "the input and the weight have different dtypes")
    p.check_dtype(dtype)
    is_plain = not transposed and set(dilation) == {1}
    takes_integers = dtype == torch.int64 or (is_plain and dtype in _SMALL_INTEGERS)
    require(dtype.is_floating_point or takes_integers, "the CPU has no convolution for this dtype")
    # The CPU has no channels-last kernel for volumes of float64 or integers.
    has_layouts = input.ndim == 4 or (input.ndim == 5 and dtype.is_floating_point and dtype != torch.float64)
    channels_last = has_layouts and (_suggests_channels_last(input) or _suggests_channels_last(weight))
    if input.ndim == weight.ndim == 3:  # the CPU makes a sequence contiguous, and treats it as an image of one row
        channels_last = _suggests_channels_last(weight.unsqueeze(2))
    return forward_geometry(
        input.sizes, weight.sizes, stride, padding, dilation, transposed, output_padding, groups, dtype, channels_last
    )


def _suggests_channels_last(tensor: View) -> bool:
    return tensor.suggested_order != tuple(range(tensor.ndim))
