"""Distances between every pair of rows."""

import math

import torch

from torch_ocl.kernels.copy import reshape
from torch_ocl.kernels.reduction import reduce_elements
from torch_ocl.kernels.reduction.reducers import norm_of_order, sums
from torch_ocl.plan import Builder, Number, Scalar, View, decomposition, planner, require
from torch_ocl.plan.layout import Shape, broadcast_sizes

_SIGN = "(x > y ? (T)1 : x < y ? (T)(-1) : (T)0)"


@planner("_cdist_forward")
def cdist(p: Builder, x: View, y: View, order: Scalar, compute_mode: int | None) -> View:
    sizes = _pair_sizes(p, x, y, order)
    require(compute_mode in (None, 0, 1, 2), "the compute mode is unknown")
    distances = p.empty(sizes, x.dtype)
    reducer, value = norm_of_order(order.value, x.dtype, "(x - y)")
    inputs, results = {"y": y.unsqueeze(-3), "x": x.unsqueeze(-2)}, {"distance": distances.unsqueeze(-1)}
    report = f"distance = n == 0 ? 0 : {value};"
    reduce_elements(p, reducer, x.dtype, [len(sizes)], inputs, results, report, order=Number(order, x.dtype))
    return distances


@planner("_cdist_backward")
def cdist_backward(p: Builder, grad: View, x: View, y: View, order: Scalar, distances: View) -> View:
    sizes = _pair_sizes(p, x, y, order)
    require(grad.numel == distances.numel == math.prod(sizes), "the shapes do not match")
    slope = {
        0: "(T)0",
        1: _SIGN,
        2: "distance == 0 ? (T)0 : (x - y) / distance",
        math.inf: f"fabs(x - y) == distance ? {_SIGN} : (T)0",
    }.get(order.value, f"x == y ? (T)0 : {_SIGN} * pow(fabs(x - y) / distance, (T)(order - 1))")
    grad_x = p.empty((*sizes[:-1], x.sizes[-1]), x.dtype)
    grad, distances = (reshape(p, tensor, (*sizes, 1)) for tensor in (grad, distances))
    reduce_elements(
        p,
        sums(sum=f"grad * ({slope})"),
        x.dtype,
        [len(sizes) - 1],
        {"y": y.unsqueeze(-3), "x": x.unsqueeze(-2), "grad": grad, "distance": distances, "order": order},
        {"grad_x": grad_x.unsqueeze(-2)},
        "grad_x = a.sum;",
    )
    return grad_x


@decomposition("_pdist_forward")
def pdist(x: torch.Tensor, order: float) -> torch.Tensor:
    return torch.ops.aten._cdist_forward(x, x, order, None)[_upper_triangle(x)]


@decomposition("_pdist_backward")
def pdist_backward(grad: torch.Tensor, x: torch.Tensor, order: float, distances: torch.Tensor) -> torch.Tensor:
    def symmetric(values: torch.Tensor) -> torch.Tensor:
        upper = values.new_zeros(len(x), len(x)).index_put_(_upper_triangle(x), values)
        return upper + upper.T

    return torch.ops.aten._cdist_backward(symmetric(grad), x, x, order, symmetric(distances))


def _upper_triangle(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return torch.triu_indices(len(x), len(x), 1, device=x.device).unbind()


def _pair_sizes(p: Builder, x: View, y: View, order: Scalar) -> Shape:
    p.check_dtype(x.dtype)
    require(x.dtype.is_floating_point and x.dtype == y.dtype, "the inputs must have one floating dtype")
    require(min(x.ndim, y.ndim) >= 2 and x.sizes[-1] == y.sizes[-1], "expected matrices with equally long rows")
    require(order.value >= 0, "the order is negative")
    return (*broadcast_sizes(x.sizes[:-2], y.sizes[:-2]), x.sizes[-2], y.sizes[-2])
