"""Softmax and its logarithm."""

import functools

import torch

from torch_ocl.kernels.copy import contiguous, to_dtype
from torch_ocl.kernels.reduction import Sweep, reduce_elements
from torch_ocl.kernels.reduction.reducers import exponentials, sums
from torch_ocl.ops.reduction.reductions import reduced_dims
from torch_ocl.plan import Builder, View, planner, require

# As on the CPU, one infinite element makes its whole row NaN.
_TOTAL = "(a.sum + (a.peak - a.peak))"
_PROBABILITY = "y = EXP(x - peak) * scale;"


def _softmax(code: str, shared: dict[str, str], p: Builder, x: View, dim: int, half_to_float: bool) -> View:
    p.check_dtype(x.dtype)
    require(x.dtype.is_floating_point or not x.numel, "the input must be floating")
    require(not half_to_float, "only CUDA converts as it goes")
    y, dims = p.empty(x.sizes, x.dtype), reduced_dims(x, dim)
    if x.numel:
        sweep = Sweep(code, {"y": y}, {"peak": "a.peak", **shared})
        reduce_elements(p, exponentials(x.dtype), x.dtype, dims, {"x": contiguous(p, x)}, {}, sweep=sweep)
    return y


planner("_softmax")(functools.partial(_softmax, _PROBABILITY, {"scale": f"1 / {_TOTAL}"}))
planner("_log_softmax")(functools.partial(_softmax, "y = x - peak - log_sum;", {"log_sum": f"log({_TOTAL})"}))


@planner("_safe_softmax")
def safe_softmax(p: Builder, x: View, dim: int, dtype: torch.dtype | None) -> View:
    """A row that is masked whole gives zeros."""
    shared = {"scale": f"a.sum == 0 ? 0 : 1 / {_TOTAL}"}
    return _softmax(_PROBABILITY, shared, p, to_dtype(p, x, dtype or x.dtype), dim, False)


def _backward(is_log: bool, p: Builder, grad: View, y: View, dim: int, input_dtype: torch.dtype) -> View:
    p.check_dtype(y.dtype)
    require(y.dtype.is_floating_point and (grad.sizes, grad.dtype) == (y.sizes, y.dtype), "the gradient does not match")
    grad_x, dims = p.empty(y.sizes, y.dtype), reduced_dims(y, dim)
    grad, y = contiguous(p, grad), contiguous(p, y)
    if is_log:
        sweep = Sweep("grad_x = grad - EXP(y) * sum;", {"grad_x": grad_x}, {"sum": "a.sum"}, {"y": y})
        reduce_elements(p, sums(sum="grad"), y.dtype, dims, {"grad": grad}, {}, sweep=sweep)
    else:
        sweep = Sweep("grad_x = (grad - dot) * y;", {"grad_x": grad_x}, {"dot": "a.dot"})
        reduce_elements(p, sums(dot="grad * y"), y.dtype, dims, {"grad": grad, "y": y}, {}, sweep=sweep)
    return grad_x


planner("_softmax_backward_data")(functools.partial(_backward, False))
planner("_log_softmax_backward_data")(functools.partial(_backward, True))
