"""The negative log-likelihood loss, for vectors, batches and images of scores."""

import functools

import torch

from torch_ocl.kernels.copy import reshape, zeros
from torch_ocl.kernels.reduction import reduce_elements
from torch_ocl.kernels.reduction.reducers import sums
from torch_ocl.ops.losses.reductions import MEAN, NONE
from torch_ocl.plan import Builder, Divisor, Failure, Kernel, Number, View, planner, require
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import Shape


def _forward(
    ranks: Shape, p: Builder, x: View, target: View, weight: View | None, reduction: int, ignored: int
) -> tuple[View, View]:
    sizes = _loss_sizes(p, ranks, x, target, weight)
    if reduction == NONE and sizes:
        losses = p.empty(sizes, x.dtype)
        _launch(p, x, target, weight, ignored, losses=losses, weights=None, grad=None)
        return losses, zeros(p, (), x.dtype)
    losses, weights = _terms(p, x, target, weight, ignored)
    loss, total_weight = (p.empty((), x.dtype) for _ in range(2))
    reduce_elements(
        p,
        sums(loss="losses", weight="weights"),
        x.dtype,
        [0],
        {"losses": losses, "weights": weights},
        {"loss": loss, "total_weight": total_weight},
        f"loss = a.loss{' / a.weight' if reduction == MEAN else ''}; total_weight = a.weight;",
    )
    return loss, total_weight


def _terms(p: Builder, x: View, target: View, weight: View | None, ignored: int) -> tuple[View, View]:
    """Each sample's loss and weight."""
    losses, weights = (p.empty([target.numel], compute_dtype(x.dtype)) for _ in range(2))
    _launch(p, x, target, weight, ignored, losses=losses, weights=weights, grad=None)
    return losses, weights


def _unless_overflowed(p: Builder, total_weight: View, weights: View) -> View:
    """The saved total, or the weights' sum where that was too large for float16."""
    total = p.empty((), torch.float32)
    report, saved = "total = isinf(saved) ? a.sum : saved;", {"saved": total_weight.view(())}
    reduce_elements(p, sums(sum="x"), total.dtype, [0], {"x": weights}, {"total": total}, report, parameters=saved)
    return total


def _backward(
    ranks: Shape,
    p: Builder,
    grad: View,
    x: View,
    target: View,
    weight: View | None,
    reduction: int,
    ignored: int,
    total_weight: View,
) -> View:
    sizes = _loss_sizes(p, ranks, x, target, weight)
    is_each = reduction == NONE and sizes
    require(grad.sizes == sizes if is_each else grad.ndim <= 1 and grad.numel == 1, "the gradient has the wrong shape")
    require(total_weight.numel == 1 and grad.dtype == total_weight.dtype == x.dtype, "the arguments do not match")
    grad_x = zeros(p, x.sizes, x.dtype)
    grad = reshape(p, grad, [target.numel]) if is_each else grad.as_strided([target.numel], [0])
    divisor = total_weight if reduction == MEAN else None
    if divisor and x.dtype == torch.float16 and (weight or target.numel > torch.finfo(x.dtype).max):
        divisor = _unless_overflowed(p, divisor, _terms(p, x, target, weight, ignored)[1])
    _launch(p, grad_x, target, weight, ignored, grad=grad, grad_stride=grad.strides[0], total_weight=divisor)
    return grad_x


for _name, _ranks in (("nll_loss", (1, 2)), ("nll_loss2d", (4,))):
    planner(f"{_name}_forward")(functools.partial(_forward, _ranks))
    planner(f"{_name}_backward")(functools.partial(_backward, _ranks))


def _loss_sizes(p: Builder, ranks: Shape, x: View, target: View, weight: View | None) -> Shape:
    p.check_dtype(x.dtype)
    require(x.ndim in ranks and x.dtype.is_floating_point, "the input has the wrong rank or dtype")
    require(target.dtype in (torch.int64, torch.uint8), "the target must be int64")
    sizes = () if x.ndim == 1 else (x.sizes[0], *x.sizes[2:])
    require(target.sizes == sizes or (x.ndim, target.sizes) == (1, (1,)), "the target does not match the input")
    classes = x.sizes[min(1, x.ndim - 1)]
    require(not weight or (weight.sizes, weight.dtype) == ((classes,), x.dtype), "expected one weight for each class")
    return sizes


def _launch(p: Builder, scores: View, target: View, weight: View | None, ignored: int, **more: object) -> None:
    scores = scores.unsqueeze(0) if scores.ndim == 1 else scores
    scores = scores if scores.ndim == 4 else scores.unsqueeze(-1).unsqueeze(-1)
    target = reshape(p, target, [target.numel])
    p.launch_each(
        Kernel("ops/losses/nll.cl"),
        target.numel,
        writes=["scores"] if more["grad"] else ["losses", "weights"],
        scores=scores,
        strides=scores.strides,
        classes=scores.sizes[1],
        height=Divisor(scores.sizes[2]),
        width=Divisor(scores.sizes[3]),
        target=target,
        target_stride=target.strides[0],
        weight=weight,
        weight_stride=weight.strides[0] if weight else 0,
        ignored=Number(ignored, torch.int64),
        out_of_bounds=Failure("a target is out of bounds"),
        **more,
    )
