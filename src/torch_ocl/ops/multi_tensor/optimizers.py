"""Fused optimizer steps, and GradScaler's ops."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torch_ocl.kernels.batch import batched
from torch_ocl.kernels.pointwise import Operand, map_elements
from torch_ocl.ops.multi_tensor.foreach import items
from torch_ocl.plan import Builder, Number, Scalar, View, planner, require

Tensors = Sequence[View]

# 1 - beta is taken before rounding to fp32 where the device can: 0.999f alone would cost it two digits.
_ADAM_SETUP = """
  const param_data_t rate1 = 1 - beta1;
  const param_data_t rate2 = 1 - beta2;
  const param_data_t correction1 = -1 / expm1(LOAD(steps, 0) * log1p(-rate1));
  const param_data_t correction2 = rsqrt(-expm1(LOAD(steps, 0) * log1p(-rate2)));
"""


@planner("_fused_sgd_", "_fused_sgd_.tensor_lr")
def fused_sgd_(
    p: Builder,
    params: Tensors,
    grads: Tensors,
    buffers: Tensors,
    *,
    momentum: Scalar,
    dampening: Scalar,
    nesterov: bool,
    is_first_step: bool,
    **common: Any,
) -> None:
    require(bool(buffers) != momentum.equals(0), "momentum needs buffers, and buffers need momentum")
    code = "g += weight_decay * param;"
    if buffers:
        code += " buffer = g;" if is_first_step else " buffer = momentum * buffer + (1 - dampening) * g;"
        code += " g += momentum * buffer;" if nesterov else " g = buffer;"
    lists = {"param": params, "grad": grads} | ({"buffer": buffers} if buffers else {})
    _step(p, lists, f"{code} param -= lr * g;", momentum=momentum, dampening=dampening, **common)


def _fused_adam_(
    decouples_decay: bool,
    p: Builder,
    params: Tensors,
    grads: Tensors,
    means: Tensors,
    squares: Tensors,
    peaks: Tensors,
    steps: Tensors,
    *,
    beta1: Scalar,
    beta2: Scalar,
    amsgrad: bool,
    **common: Any,
) -> None:
    code = "param *= 1 - lr * weight_decay;" if decouples_decay else "g += weight_decay * param;"
    code += " mean += rate1 * (g - mean); square = (1 - rate2) * square + rate2 * g * g;"
    code += " peak = peak > square || peak != peak ? peak : square;" * amsgrad
    code += f" param -= lr * correction1 * mean / (sqrt({'peak' if amsgrad else 'square'}) * correction2 + eps);"
    lists = {"param": params, "grad": grads, "mean": means, "square": squares} | ({"peak": peaks} if amsgrad else {})
    widest = p.device.widest_float
    betas = {"beta1": Number(beta1, widest), "beta2": Number(beta2, widest)}
    _step(p, lists, code, _ADAM_SETUP, steps, betas, **common)


planner("_fused_adam_", "_fused_adam_.tensor_lr")(functools.partial(_fused_adam_, False))
planner("_fused_adamw_", "_fused_adamw_.tensor_lr")(functools.partial(_fused_adam_, True))


@planner("_fused_adagrad_", "_fused_adagrad_.tensor_lr")
def fused_adagrad_(p: Builder, params: Tensors, grads: Tensors, sums: Tensors, steps: Tensors, **common: Any) -> None:
    code = "g += weight_decay * param; sum += g * g; param -= lr / (1 + earlier * lr_decay) * g / (sqrt(sum) + eps);"
    setup = "const param_data_t earlier = LOAD(steps, 0) - 1;"
    _step(p, {"param": params, "grad": grads, "sum": sums}, code, setup, steps, **common)


@planner("_amp_foreach_non_finite_check_and_unscale_")
def unscale_(p: Builder, grads: Tensors, found_inf: View, inverse_scale: View) -> None:
    require(_is_single_float(found_inf) and _is_single_float(inverse_scale), "the flag and scale must be one float")
    code = "if (!isfinite(grad)) found_inf[0] = 1; grad *= factor;"
    with batched(p, flag=found_inf):
        for grad in grads:
            require(grad.dtype.is_floating_point, "gradients are floats")
            inputs = {"grad": grad, "factor": inverse_scale.view(())}
            map_elements(p, code, grad.dtype, {"grad": grad}, inputs, also_writes=["found_inf"], found_inf=found_inf)


@planner("_amp_update_scale_")
def update_scale_(
    p: Builder, scale: View, tracker: View, found_inf: View, growth: Scalar, backoff: Scalar, interval: int
) -> View:
    require(_is_single_float(scale) and _is_single_float(found_inf), "the flag and scale must be one float")
    require(tracker.numel == 1 and tracker.dtype == torch.int32, "the tracker must be one int")
    code = """
      tracker = found_inf != 0 ? 0 : tracker + 1;
      if (found_inf != 0) scale *= backoff;
      if (found_inf == 0 && tracker == interval && isfinite(scale * growth)) scale *= growth;
      if (tracker == interval) tracker = 0;
    """
    state = {"scale": scale.view(()), "tracker": tracker.view(())}
    inputs: dict[str, Operand] = {**state, "found_inf": found_inf.view(()), "growth": growth, "backoff": backoff}
    map_elements(p, code, torch.float32, state, inputs, own_type=("tracker",), interval=interval)
    return scale


def _step(
    p: Builder,
    lists: Mapping[str, Tensors],
    code: str,
    setup: str = "",
    steps: Tensors | None = None,
    arguments: Mapping[str, Any] | None = None,
    *,
    maximize: bool,
    grad_scale: View | None,
    found_inf: View | None,
    **numbers: Scalar | View,
) -> None:
    """Runs `code` on each parameter, with `g` as its unscaled gradient. Every list but the gradients is updated."""
    code = "grad /= grad_scale; " * bool(grad_scale) + f"T g = {'-grad' if maximize else 'grad'}; {code}"
    setup = "if (LOAD(found_inf, 0) == 1) return;" * bool(found_inf) + setup
    shared = numbers | ({"grad_scale": grad_scale} if grad_scale else {})
    require(all(tensor.numel == 1 for tensor in (*shared.values(), *(steps or ()))), "a setting has several elements")
    shared = {name: tensor.view(()) if isinstance(tensor, View) else tensor for name, tensor in shared.items()}
    with batched(p):
        for step, *tensors in items(steps, *lists.values()):
            state = dict(zip(lists, tensors, strict=True))
            param = state["param"]
            require(param.dtype.is_floating_point, "parameters are floats")
            require(all(tensor.sizes == param.sizes for tensor in tensors), "the shapes differ")
            updated = {name: tensor for name, tensor in state.items() if name != "grad" or grad_scale}
            map_elements(
                p,
                code,
                param.dtype,
                updated,
                {**state, **shared},
                vectors=True,
                setup=setup,
                steps=step,
                found_inf=found_inf,
                **(arguments or {}),
            )


def _is_single_float(tensor: View) -> bool:
    return tensor.numel == 1 and tensor.dtype == torch.float32
