"""Rounding to a grid, for quantization-aware training. Each op also gives the mask of values inside the grid."""

import torch
from torch import Tensor

from torch_ocl.plan import Declined, decomposition, require


@decomposition("fake_quantize_per_tensor_affine_cachemask")
def per_tensor(x: Tensor, scale: float, zero: int, low: int, high: int) -> tuple[Tensor, Tensor]:
    require(low <= zero <= high, "the zero point is off the grid")
    return round_to_grid(x, x.new_full((), scale, dtype=torch.float32), zero, low, high)


@decomposition("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def per_tensor_if_enabled(
    x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, low: int, high: int
) -> tuple[Tensor, Tensor]:
    rounded, inside = round_to_grid(x, scale.reshape(()).float(), zero.reshape(()), low, high)
    is_off = enabled.reshape(()) == 0
    return x.where(is_off, rounded), inside | is_off


@decomposition("fake_quantize_per_channel_affine_cachemask")
def per_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int) -> tuple[Tensor, Tensor]:
    if zero.is_floating_point():
        raise Declined("the zero points are not integers")
    require(0 <= axis < x.ndim and scale.shape == zero.shape == (x.size(axis),), "each channel needs one grid")
    require((scale.dtype, zero.dtype) == (torch.float32, torch.int32), "expected float32 scales and int32 zero points")
    shape = [-1, *[1] * (x.ndim - axis - 1)]
    torch._assert_async(((low <= zero) & (zero <= high)).all(), "a zero point is outside [quant_min, quant_max]")
    return round_to_grid(x, scale.view(shape), zero.view(shape), low, high)


def round_to_grid(x: Tensor, scale: Tensor, zero: Tensor | int, low: int, high: int) -> tuple[Tensor, Tensor]:
    require(x.is_floating_point() and low <= high, "expected floats and a grid that is not empty")
    steps = (x.to(torch.promote_types(x.dtype, torch.float32)) * scale.reciprocal()).round() + zero
    kept = steps.nan_to_num(low).clamp(low, high)
    return ((kept - zero) * scale).to(x.dtype), kept == steps
