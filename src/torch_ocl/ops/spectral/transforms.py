"""The three ops behind all of `torch.fft`, `stft` and `istft`. fft/ has the kernels.

Results have the strides that PyTorch's meta functions promise, since compiled code relies on them.
"""

import math
from collections.abc import Sequence

import torch

from torch_ocl import fft
from torch_ocl.plan import Builder, View, planner, require
from torch_ocl.plan.layout import Shape, dense_strides

_NORMALIZATION_POWERS = {0: 0, 1: -0.5, 2: -1}  # of the number of elements in a signal


@planner("_fft_c2c")
def complex_to_complex(p: Builder, self: View, dims: Shape, normalization: int, forward: bool) -> View:
    _check(p, self, dims, (torch.complex64, torch.complex128))
    if not dims:
        return self
    dims = _by_stride(self.strides, dims)
    out = p.empty(self.sizes, self.dtype, _order(self.strides, dims))
    return _along_each(p, out, self, dims, not forward, _scale(self.sizes, dims, normalization))


@planner("_fft_r2c")
def real_to_complex(p: Builder, self: View, dims: Shape, normalization: int, onesided: bool) -> View:
    _check(p, self, dims, (torch.float32, torch.float64))
    require(dims, "no dimension is given")
    others, last = _by_stride(self.strides, dims[:-1]), dims[-1]
    sizes = _resized(self.sizes, last, self.sizes[last] // 2 + 1) if onesided else self.sizes
    out = _empty_like_mkl(p, sizes, self.dtype.to_complex(), _order(self.strides, (*others, last)))
    fft.real_to_complex(p, out, self, last, _scale(self.sizes, dims, normalization))
    return _along_each(p, out, out, others, False, 1)


@planner("_fft_c2r")
def complex_to_real(p: Builder, self: View, dims: Shape, normalization: int, length: int) -> View:
    _check(p, self, dims, (torch.complex64, torch.complex128))
    require(dims and length > 0, "no dimension is given, or the signal is empty")
    others, last = _by_stride(self.strides, dims[:-1]), dims[-1]
    require(self.sizes[last] > length // 2, "half of the spectrum is needed")
    strides = dense_strides(self.sizes, _order(self.strides, others)) if others else self.strides
    out = _empty_like_mkl(p, _resized(self.sizes, last, length), self.dtype.to_real(), _order(strides, (last,)))
    half = self.narrow(last, 0, length // 2 + 1)
    if others:
        half = _along_each(p, p.empty(half.sizes, half.dtype, out.order), half, others, True, 1)
    return fft.complex_to_real(p, out, half, last, _scale(out.sizes, dims, normalization))


def _check(p: Builder, self: View, dims: Shape, dtypes: Sequence[torch.dtype]) -> None:
    require(self.dtype in dtypes, "the dtype is wrong")
    require(len(set(dims)) == len(dims) and set(dims) <= set(range(self.ndim)), "the dimensions are wrong")
    require(all(self.sizes[dim] for dim in dims), "a signal is empty")
    p.check_dtype(self.dtype.to_real())


def _along_each(p: Builder, target: View, source: View, dims: Shape, is_inverse: bool, scale: float) -> View:
    for dim in reversed(dims):
        source, scale = fft.complex_to_complex(p, target, source, dim, is_inverse, scale), 1
    return target


def _scale(sizes: Shape, dims: Shape, normalization: int) -> float:
    require(normalization in _NORMALIZATION_POWERS, "the normalization is unknown")
    return float(math.prod(sizes[dim] for dim in dims) ** _NORMALIZATION_POWERS[normalization])


def _by_stride(strides: Shape, dims: Sequence[int]) -> Shape:
    return tuple(sorted(dims, key=lambda dim: -strides[dim]))


def _order(strides: Shape, dims: Shape) -> Shape:
    """The batch's dimensions as they lie in the input, and inside them the signal's."""
    return (*_by_stride(strides, [dim for dim in range(len(strides)) if dim not in dims]), *dims)


def _empty_like_mkl(p: Builder, sizes: Shape, dtype: torch.dtype, order: Shape) -> View:
    """A build of PyTorch without MKL promises contiguous results for real transforms."""
    return p.empty(sizes, dtype, order if torch.backends.mkl.is_available() else None)


def _resized(sizes: Shape, dim: int, size: int) -> Shape:
    return (*sizes[:dim], size, *sizes[dim + 1 :])
