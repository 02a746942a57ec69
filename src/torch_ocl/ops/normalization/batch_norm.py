"""Batch normalisation."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from torch_ocl.kernels.copy import contiguous
from torch_ocl.kernels.reduction import Sweep, reduce_elements
from torch_ocl.kernels.reduction.moments import MOMENTS
from torch_ocl.kernels.reduction.reducers import sums
from torch_ocl.ops.normalization.norms import parameter_dtype
from torch_ocl.plan import Builder, Number, Scalar, View, planner, require

_UPDATE = """
    running_mean = momentum * a.mean + (1 - momentum) * running_mean;
    running_var = momentum * (a.squares / (n - 1)) + (1 - momentum) * running_var;"""


@planner("native_batch_norm", "_native_batch_norm_legit")
def batch_norm(
    p: Builder,
    x: View,
    weight: View | None,
    bias: View | None,
    running_mean: View | None,
    running_var: View | None,
    training: bool,
    momentum: Scalar,
    eps: Scalar,
) -> tuple[View, View, View]:
    dtype = _checked_dtype(p, x, weight, bias, running_mean, running_var)
    require((running_mean is None) == (running_var is None), "only one running statistic is given")
    require(x.numel if training else running_mean, "there is nothing to take statistics from")
    y = p.empty(x.sizes, x.dtype, None if x.is_contiguous else x.suggested_order)
    saved_mean, saved_rstd = (p.empty([x.sizes[1] if training else 0], dtype) for _ in range(2))
    parameters = {"weight": _along_channels(weight, x) or 1.0, "bias": _along_channels(bias, x) or 0.0, "eps": eps}
    running = {"running_mean": _along_channels(running_mean, x), "running_var": _along_channels(running_var, x)}
    if not training:
        shared = {"mean": "running_mean", "scale": "weight / sqrt(running_var + eps)"}
        sweep = Sweep("y = (x - mean) * scale + bias;", {"y": y}, shared)
        parameters |= {name: tensor for name, tensor in running.items() if tensor}
        reduce_elements(p, None, x.dtype, batch_dims(x), {"x": x}, {}, parameters=parameters, sweep=sweep)
        return y, saved_mean, saved_rstd
    reduce_elements(
        p,
        MOMENTS,
        x.dtype,
        batch_dims(x),
        {"x": x},
        {"saved_mean": _along_channels(saved_mean, x), "saved_rstd": _along_channels(saved_rstd, x), **running},
        "saved_mean = a.mean; saved_rstd = rstd;" + _UPDATE,
        parameters={**parameters, "momentum": momentum},
        updated=running,
        sweep=Sweep(
            "y = (x - mean) * scale + shift;",
            {"y": y},
            {
                "mean": "a.mean",
                "rstd": "a.squares + eps == 0 ? 0 : 1 / sqrt(a.squares / n + eps)",
                "scale": "weight * rstd",
                "shift": "bias - a.drift * scale",
            },
        ),
    )
    return y, saved_mean, saved_rstd


@planner("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(
    p: Builder, x: View, weight: View | None, bias: View | None, training: bool, momentum: Scalar, eps: Scalar
) -> tuple[View, View, View]:
    return batch_norm(p, x, weight, bias, None, None, training, momentum, eps)


def _with_reserve(training: bool, p: Builder, *arguments: Any) -> tuple[View, ...]:
    """These forms also return cuDNN's reserve, which is empty here."""
    x, weight, bias, running_mean, running_var, momentum, eps = arguments
    results = batch_norm(p, x, weight, bias, running_mean, running_var, training, momentum, eps)
    return *results, p.empty([0], torch.uint8)


planner("_batch_norm_with_update")(functools.partial(_with_reserve, True))
planner("_batch_norm_no_update")(functools.partial(_with_reserve, False))


@planner("batch_norm_update_stats")
def update_statistics(
    p: Builder, x: View, running_mean: View | None, running_var: View | None, momentum: Scalar
) -> tuple[View, View]:
    dtype = _checked_dtype(p, x, running_mean, running_var)
    require(x.numel, "there is nothing to take statistics from")
    mean, variance = (p.empty([x.sizes[1]], dtype) for _ in range(2))
    results = {"mean": mean, "variance": variance, "running_mean": running_mean, "running_var": running_var}
    reduce_elements(
        p,
        MOMENTS,
        x.dtype,
        batch_dims(x),
        {"x": x},
        {name: _along_channels(tensor, x) for name, tensor in results.items()},
        "mean = a.mean; variance = a.squares / n;" + _UPDATE,
        updated=("running_mean", "running_var"),
        momentum=Number(momentum, x.dtype),
    )
    return mean, variance


@planner("native_batch_norm_backward", "batch_norm_backward")
def batch_norm_backward(
    p: Builder,
    grad: View,
    x: View,
    weight: View | None,
    running_mean: View | None,
    running_var: View | None,
    saved_mean: View | None,
    saved_rstd: View | None,
    training: bool,
    eps: Scalar,
    wanted: Sequence[bool],
    reserve: View | None = None,
) -> tuple[View | None, View | None, View | None]:
    mean, spread = (saved_mean, saved_rstd) if training else (running_mean, running_var)
    require(mean and spread, "the statistics are missing")
    require((grad.sizes, grad.dtype) == (x.sizes, x.dtype), "the gradient does not match the input")
    dtype = _checked_dtype(p, x, weight, mean, spread)
    order = x.suggested_order
    grad_x = p.empty(x.sizes, x.dtype, order) if wanted[0] else None
    grad_weight, grad_bias = (p.empty([x.sizes[1]], dtype) if is_wanted else None for is_wanted in wanted[1:])
    rstd = "spread" if training else "(1 / sqrt(spread + eps))"
    shared = {"scale": f"weight * {rstd}"}
    if training:
        shared |= {"grad_mean": "a.sum / n", "slope": "a.dot / n * spread * spread"}
    code = "grad_x = (grad - grad_mean - (x - mean) * slope) * scale;" if training else "grad_x = grad * scale;"
    parameters = {"mean": mean, "spread": spread, "weight": weight}
    if grad_x and not (training or grad_weight or grad_bias):
        frozen = {name: _along_channels(parameters[name], x) or 1.0 for name in ("spread", "weight")} | {"eps": eps}
        sweep = Sweep(code, {"grad_x": grad_x}, shared)
        reduce_elements(p, None, x.dtype, batch_dims(x), {"grad": grad}, {}, parameters=frozen, sweep=sweep)
        return grad_x, None, None
    reduce_elements(
        p,
        sums(sum="grad", dot="grad * (x - mean)"),
        x.dtype,
        batch_dims(x),
        {"x": x, "grad": grad if grad.is_expanded else contiguous(p, grad, order)},
        {"grad_weight": _along_channels(grad_weight, x), "grad_bias": _along_channels(grad_bias, x)},
        f"grad_weight = a.dot * {rstd}; grad_bias = a.sum;",
        parameters={"eps": eps, **{name: _along_channels(tensor, x) or 1.0 for name, tensor in parameters.items()}},
        sweep=Sweep(code, {"grad_x": grad_x}, shared) if grad_x else None,
    )
    return grad_x, grad_weight, grad_bias


def _checked_dtype(p: Builder, x: View, *parameters: View | None) -> torch.dtype:
    require(x.ndim >= 2, "the input has no channels")
    require(all(param.sizes == x.sizes[1:2] for param in parameters if param), "expected one value for each channel")
    return parameter_dtype(p, x, *parameters)


def batch_dims(x: View | torch.Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


def _along_channels(values: View | None, x: View) -> View | None:
    return values and values.view([1, x.sizes[1]] + [1] * (x.ndim - 2))
