"""Hinge losses between the scores of a sample's classes."""

from typing import Any

import torch

from torch_ocl.kernels.copy import contiguous, to_dtype, zeros
from torch_ocl.kernels.loops import launch_loops
from torch_ocl.ops.losses.reductions import MEAN, NONE, total_loss
from torch_ocl.plan import Builder, Failure, Kernel, Number, Scalar, View, planner, require
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import Shape


@planner("multi_margin_loss")
def multi_margin_loss(
    p: Builder, x: View, target: View, power: Scalar, margin: Scalar, weight: View | None, reduction: int
) -> View:
    arguments = _single_label(p, x, target, power, margin, weight)
    return _forward(p, "multi_margin", x, target, target.sizes, reduction, **arguments)


@planner("multi_margin_loss_backward")
def multi_margin_loss_backward(
    p: Builder, grad: View, x: View, target: View, power: Scalar, margin: Scalar, weight: View | None, reduction: int
) -> View:
    arguments = _single_label(p, x, target, power, margin, weight)
    return _backward(p, "multi_margin", grad, x, target, reduction, **arguments)


@planner("multilabel_margin_loss_forward")
def multilabel_margin_loss(p: Builder, x: View, target: View, reduction: int) -> tuple[View, View]:
    _check_labels(p, x, target)
    is_target = zeros(p, target.sizes, x.dtype)
    return _forward(p, "multilabel_margin", x, target, x.sizes[:-1], reduction, is_target=is_target), is_target


@planner("multilabel_margin_loss_backward")
def multilabel_margin_loss_backward(
    p: Builder, grad: View, x: View, target: View, reduction: int, is_target: View
) -> View:
    _check_labels(p, x, target)
    require(is_target.sizes == target.sizes, "is_target does not match the target")
    return _backward(p, "multilabel_margin", grad, x, target, reduction, is_target=contiguous(p, is_target))


def _forward(p: Builder, name: str, x: View, target: View, sizes: Shape, reduction: int, **more: Any) -> View:
    losses = p.empty(sizes, x.dtype if reduction == NONE else compute_dtype(x.dtype))
    _launch(p, name, x, target, losses=losses, grad=None, **more)
    return losses if reduction == NONE else total_loss(p, "x", x.dtype, {"x": losses}, reduction)


def _backward(p: Builder, name: str, grad: View, x: View, target: View, reduction: int, **more: Any) -> View:
    samples = _samples(x)
    require(grad.ndim <= 1 and grad.numel == (samples if reduction == NONE else 1), "the gradient has the wrong shape")
    grad_x = zeros(p, x.sizes, compute_dtype(x.dtype))
    more |= {"grad_stride": grad.strides[0] if grad.numel > 1 else 0, "divisor": samples if reduction == MEAN else 1}
    _launch(p, name, x, target, grad_x=grad_x, grad=grad, **more)
    return to_dtype(p, grad_x, x.dtype)


def _launch(p: Builder, name: str, x: View, target: View, **more: Any) -> None:
    launch_loops(
        p,
        Kernel(f"ops/losses/{name}.cl", is_long=True),
        _samples(x),
        writes=["grad_x"] if more["grad"] else ["losses", "is_target"],
        x=contiguous(p, x),
        target=contiguous(p, target),
        classes=_classes(x),
        out_of_range=Failure("target out of range", is_index_error=False),
        **more,
    )


def _single_label(
    p: Builder, x: View, target: View, power: Scalar, margin: Scalar, weight: View | None
) -> dict[str, Any]:
    _check(p, x, target)
    require(power.value in (1, 2), "p must be 1 or 2")
    require(target.ndim <= 1 and target.numel == _samples(x), "expected one target for each sample")
    is_weight_right = not weight or (weight.ndim <= 1 and (weight.numel, weight.dtype) == (_classes(x), x.dtype))
    require(is_weight_right, "expected one weight for each class")
    return {"power": int(power.value), "margin": Number(margin, x.dtype), "weight": weight and contiguous(p, weight)}


def _check_labels(p: Builder, x: View, target: View) -> None:
    _check(p, x, target)
    matches = target.sizes == x.sizes if x.ndim == 2 else target.ndim <= 1 and target.numel == x.numel
    require(matches, "the target does not match the input")


def _check(p: Builder, x: View, target: View) -> None:
    p.check_dtype(x.dtype)
    require(x.ndim <= 2 and _classes(x), "expected a vector or a matrix with some classes")
    require(x.dtype.is_floating_point and target.dtype == torch.int64, "expected floating scores and int64 targets")


def _samples(x: View) -> int:
    return x.sizes[0] if x.ndim == 2 else 1


def _classes(x: View) -> int:
    return x.sizes[-1] if x.ndim else 1
