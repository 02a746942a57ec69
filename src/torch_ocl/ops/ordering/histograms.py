"""Counts of values by bin."""

import math

import torch

from torch_ocl.kernels.copy import contiguous, to_dtype, zeros
from torch_ocl.kernels.pointwise import Operand, map_elements
from torch_ocl.kernels.tiles import cpu_parts, tile_group
from torch_ocl.plan import Builder, Kernel, Scalar, View, require, routine
from torch_ocl.plan.layout import ceil_div
from torch_ocl.runtime.launcher import run

# Each step rounds to the input's dtype, so that a 16-bit value lands in the same bin as on the CPU.
_BIN = """
    #define ROUNDED(value) DECODE(1, a_data)(ENCODE(1, a_data)(value))
    const T place = ROUNDED(ROUNDED(ROUNDED(a - low) * ROUNDED((T)bins)) / ROUNDED(high - low));
    out = a >= low && a <= high ? clamp((long)place, 0L, bins - 1L) : -1;"""
_INTEGER_BIN = "out = a >= low && a <= high ? MIN((a - low) * bins / (high - low), bins - 1L) : -1;"


@routine("bincount")
def bincount(self: torch.Tensor, weights: torch.Tensor | None, minlength: int) -> torch.Tensor:
    require(self.ndim == 1 and minlength >= 0, "expected a vector, and a minlength that is not negative")
    require(not (self.is_floating_point() or self.is_complex() or self.dtype == torch.bool), "expected integers")
    if not self.numel():
        return self.new_zeros(minlength, dtype=torch.int64)
    require(weights is None or weights.shape == self.shape, "the weights do not match the input")
    lowest, highest = torch.stack(self.aminmax()).tolist()
    require(lowest >= 0, "a value is negative")
    bins = max(highest + 1, minlength)
    if weights is None:
        return run(count_bins, self, bins)
    if weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(bins).index_add_(0, self.long(), weights)


@routine("histc")
def histc(self: torch.Tensor, bins: int, low: float, high: float) -> torch.Tensor:
    """As on CUDA, and unlike the CPU, it takes integers too. Mixture-of-experts models count their tokens so."""
    require(not self.is_complex() and self.dtype != torch.bool and bins > 0, "expected numbers and at least one bin")
    if not self.is_floating_point():
        require(math.isfinite(low) and math.isfinite(high), "the range is not finite")
        low, high = int(low), int(high)
    if low == high and self.numel():
        low, high = torch.stack(self.aminmax()).tolist()
    if low == high:
        low, high = low - 1, high + 1
    require(math.isfinite(low) and math.isfinite(high) and low < high, "the range is not finite, or is reversed")
    return run(_histc, self, bins, *torch.tensor([low, high], dtype=_bin_dtype(self.dtype), device="cpu"))


def _histc(p: Builder, self: View, bins: int, low: Scalar, high: Scalar) -> View:
    chosen = p.empty_like(self, torch.int32 if bins < 1 << 31 else torch.int64)
    code = _BIN if self.dtype.is_floating_point else _INTEGER_BIN
    inputs: dict[str, Operand] = {"a": self, "low": low, "high": high}
    map_elements(p, code, _bin_dtype(self.dtype), {"out": chosen}, inputs, own_type=["out"], bins=bins)
    return to_dtype(p, count_bins(p, chosen.permute(chosen.order), bins), self.dtype)


def count_bins(p: Builder, chosen: View, bins: int) -> View:
    """How often each bin is chosen. Other numbers are left out."""
    chosen, counts = contiguous(p, chosen), zeros(p, [bins], torch.int64)
    if p.device.is_gpu:
        local_bins = 16 * tile_group(p)
        span = min(max(ceil_div(chosen.numel, 8 * p.device.multiprocessors), local_bins), 1 << 20)
    else:
        local_bins = 1 << 14
        span = (
            min(ceil_div(chosen.numel, cpu_parts(p, chosen.numel) or 1), 1 << 28)
            if bins <= local_bins
            else chosen.numel
        )
    kernel = Kernel("ops/ordering/count_bins.cl", local_bins=local_bins if bins <= local_bins else 0)
    groups = ceil_div(chosen.numel, span or 1)
    p.launch(kernel, [groups], [tile_group(p)], chosen=chosen, count=chosen.numel, span=span, bins=bins, out=counts)
    return counts


def _bin_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point else torch.int64
