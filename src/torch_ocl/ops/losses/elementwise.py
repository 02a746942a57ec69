"""Losses that compare each element with its target."""

import math
from typing import Any

from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.promotion import empty_following, result_type
from torch_ocl.kernels.reduction import Operand
from torch_ocl.ops.losses.reductions import MEAN, NONE, SUM, total_loss
from torch_ocl.plan import Builder, Failure, Scalar, View, planner, require
from torch_ocl.plan.layout import broadcast_sizes

_GAP = "fabs(x - y)"


def _loss(p: Builder, term: str, x: View, y: View, reduction: int, more: dict[str, Operand], **arguments: Any) -> View:
    dtype = result_type(x, y)
    p.check_dtype(dtype)
    require(dtype.is_floating_point and reduction in (NONE, MEAN, SUM), "the dtype or the reduction is wrong")
    inputs = {"x": x, "y": y, **more}
    if reduction != NONE:
        return total_loss(p, term, dtype, inputs, reduction, **arguments)
    losses = empty_following(p, dtype, x, y)
    map_elements(p, f"loss = {term};", dtype, {"loss": losses}, inputs, vectors=not arguments, **arguments)
    return losses


def _gradient(p: Builder, slope: str, grad: View, x: View, y: View, reduction: int, **more: Operand) -> View:
    dtype = result_type(x, y)
    p.check_floating(dtype)
    grad_x = p.empty(broadcast_sizes(x.sizes, y.sizes, grad.sizes), dtype)
    share = 1 / max(math.prod(x.sizes), 1) if reduction == MEAN else 1.0
    inputs = {"x": x, "y": y, "grad": grad, "share": share, **more}
    map_elements(p, f"grad_x = share * ({slope}) * grad;", dtype, {"grad_x": grad_x}, inputs, vectors=True)
    return grad_x


@planner("mse_loss")
def mse_loss(p: Builder, x: View, y: View, reduction: int) -> View:
    return _loss(p, "(x - y) * (x - y)", x, y, reduction, {})


@planner("mse_loss_backward")
def mse_loss_backward(p: Builder, grad: View, x: View, y: View, reduction: int) -> View:
    return _gradient(p, "2 * (x - y)", grad, x, y, reduction)


@planner("smooth_l1_loss")
def smooth_l1_loss(p: Builder, x: View, y: View, reduction: int, beta: Scalar) -> View:
    require(beta.value >= 0, "beta is negative")
    term = f"{_GAP} < beta ? 0.5f * (x - y) * (x - y) / beta : {_GAP} - 0.5f * beta"
    return _loss(p, term, x, y, reduction, {"beta": beta})


@planner("smooth_l1_loss_backward")
def smooth_l1_loss_backward(p: Builder, grad: View, x: View, y: View, reduction: int, beta: Scalar) -> View:
    slope = "x - y <= -beta ? (T)(-1) : x - y >= beta ? (T)1 : (x - y) / beta"
    return _gradient(p, slope, grad, x, y, reduction, beta=beta)


@planner("huber_loss")
def huber_loss(p: Builder, x: View, y: View, reduction: int, delta: Scalar) -> View:
    require(delta.value > 0, "delta must be positive")
    term = f"{_GAP} < delta ? 0.5f * (x - y) * (x - y) : delta * ({_GAP} - 0.5f * delta)"
    return _loss(p, term, x, y, reduction, {"delta": delta})


@planner("huber_loss_backward")
def huber_loss_backward(p: Builder, grad: View, x: View, y: View, reduction: int, delta: Scalar) -> View:
    return _gradient(p, "x - y < -delta ? -delta : x - y > delta ? delta : x - y", grad, x, y, reduction, delta=delta)


@planner("soft_margin_loss")
def soft_margin_loss(p: Builder, x: View, y: View, reduction: int) -> View:
    return _loss(p, "log1p(exp(-x * y))", x, y, reduction, {})


@planner("soft_margin_loss_backward")
def soft_margin_loss_backward(p: Builder, grad: View, x: View, y: View, reduction: int) -> View:
    return _gradient(p, "-y / (1 + exp(x * y))", grad, x, y, reduction)


@planner("binary_cross_entropy")
def binary_cross_entropy(p: Builder, x: View, y: View, weight: View | None, reduction: int) -> View:
    y = _matching(x, y, weight)
    entropy = "(y - 1) * fmax(log1p(-x), (T)(-100)) - y * fmax(log(x), (T)(-100))"
    term = f"x >= 0 && x <= 1 && y >= 0 && y <= 1 ? weight * ({entropy}) : (RAISE(bad_probability), (T)NAN)"
    failure = Failure("all elements of input and target should be between 0 and 1", is_index_error=False)
    return _loss(p, term, x, y, reduction, {"weight": weight or 1.0}, bad_probability=failure)


@planner("binary_cross_entropy_backward")
def binary_cross_entropy_backward(
    p: Builder, grad: View, x: View, y: View, weight: View | None, reduction: int
) -> View:
    slope = "weight * (x - y) / fmax((1 - x) * x, (T)1e-12f)"
    return _gradient(p, slope, grad, x, _matching(x, y, weight), reduction, weight=weight or 1.0)


def _matching(x: View, y: View, weight: View | None) -> View:
    """The target in the input's shape, from which it may differ by dimensions of size 1."""
    squeezed_x, squeezed_y = ([size for size in tensor.sizes if size != 1] for tensor in (x, y))
    require((squeezed_x, x.dtype) == (squeezed_y, y.dtype), "the target does not match the input")
    require(not weight or broadcast_sizes(weight.sizes, x.sizes) == x.sizes, "the weight does not match the input")
    return y.view(x.sizes)
