"""bitsandbytes' optimizer steps, with states of 32 or 8 bits. Both run the same rules, in one launch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from torch_ocl.kernels.copy import contiguous, copy
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.reduction import reduce_elements
from torch_ocl.kernels.reduction.reducers import sums
from torch_ocl.ops.bitsandbytes.blockwise import check, code_table
from torch_ocl.ops.packed.checks import FLOATS
from torch_ocl.plan import Builder, Kernel, Number, Scalar, View, planner
from torch_ocl.plan.layout import ceil_div

_BLOCK = 256
_GPU_LANES = 32  # work-items that share a block


class _Rule(NamedTuple):
    first: tuple[str, ...]  # the states that `state1` holds; `state2` is `square`
    code: str  # updates `param` and the states from `g`; `trust` shortens the step
    update: str = ""  # the step before the learning rate, whose norm `max_unorm` bounds
    has_square: bool = False


_DECAY = "param *= 1 - lr * weight_decay;"
_PENALTY = "g += weight_decay * param;"
_MOMENTS = "mean = keep1 * mean + rate1 * g; square = keep2 * square + rate2 * g * g;"
_ADAM = _Rule(
    ("mean",),
    f"{_DECAY} {_MOMENTS} param -= trust * lr * correction1 * mean / (sqrt(square) * correction2 + eps);",
    "correction1 * (keep1 * mean + rate1 * g) / (sqrt(keep2 * square + rate2 * g * g) * correction2 + eps)",
    has_square=True,
)
_MOMENTUM = _Rule(
    ("sum",),
    f"{_PENALTY} sum = step == 1 ? g : keep1 * sum + g; param -= trust * lr * sum;",
    "(step == 1 ? g : keep1 * sum + g)",
)
_RULES = {
    "adam": _ADAM,
    "lamb": _ADAM,
    "momentum": _MOMENTUM,
    "lars": _MOMENTUM,
    "ademamix": _Rule(
        ("mean", "slow"),
        f"{_DECAY} {_MOMENTS} slow = keep3 * slow + rate3 * g;"
        "param -= lr * (correction1 * mean + alpha * slow) / (sqrt(square) * correction2 + eps);",
        has_square=True,
    ),
    "lion": _Rule(
        ("mean",),
        f"{_DECAY} param -= lr * sign(keep1 * mean + rate1 * g); mean = keep2 * mean + rate2 * g;",
    ),
    "rmsprop": _Rule(
        ("mean",),
        f"{_PENALTY} mean = keep1 * mean + rate1 * g * g; param -= trust * lr * g / (sqrt(mean) + eps);",
        "g / (sqrt(keep1 * mean + rate1 * g * g) + eps)",
    ),
    "adagrad": _Rule(("sum",), f"{_PENALTY} sum += g * g; param -= lr * g / (sqrt(sum) + eps);"),
}

# 1 - beta is taken before rounding to fp32 where the device can: 0.999f alone would cost it two digits.
_SETUP = """
  const float keep1 = beta1, keep2 = beta2, keep3 = beta3, rate1 = 1 - beta1, rate2 = 1 - beta2, rate3 = 1 - beta3;
  const float correction1 = -1 / expm1(step * log1p(-rate1)), correction2 = rsqrt(-expm1(step * log1p(-rate2)));
"""


@planner("ocl::bnb_optimizer_update_32bit")
def update_32bit(
    p: Builder,
    name: str,
    grad: View,
    param: View,
    state1: View,
    state2: View | None,
    squared_norm: View | None,
    max_unorm: Scalar,
    param_norm: Scalar,
    beta1: Scalar,
    beta2: Scalar,
    beta3: Scalar,
    alpha: Scalar,
    eps: Scalar,
    weight_decay: Scalar,
    step: Scalar,
    lr: Scalar,
    gnorm_scale: Scalar,
    skip_zeros: bool,
) -> None:
    rule = _rule(name, grad, param, skip_zeros)
    states = _states(rule, state1, state2, param.sizes, torch.float32)
    numbers = _numbers(p, beta1, beta2, beta3, alpha=alpha, eps=eps, step=step, gnorm_scale=gnorm_scale)
    numbers |= {"weight_decay": weight_decay, "lr": lr}
    trust = "1"
    if rule.update and not max_unorm.equals(0):
        check(squared_norm is not None and squared_norm.numel == 1, "max_unorm needs a unorm_vec of one element")
        assert squared_norm
        _sum_squared_update(p, squared_norm, rule, {"grad": grad, **states}, numbers)
        numbers |= {"squared_norm": squared_norm, "max_unorm": max_unorm, "param_norm": param_norm}
        limit = "max_unorm * param_norm" + " + eps" * (not rule.has_square)
        trust = f"sqrt(LOAD(squared_norm, 0)) > {limit} ? ({limit}) / sqrt(LOAD(squared_norm, 0)) : 1"
    updated = {"param": param, **states}
    code, setup = f"T g = grad * gnorm_scale; {rule.code}", f"{_SETUP} const float trust = {trust};"
    map_elements(p, code, torch.float32, updated, {**updated, "grad": grad}, vectors=True, setup=setup, **numbers)


@planner("ocl::bnb_optimizer_update_8bit_blockwise")
def update_8bit(
    p: Builder,
    name: str,
    grad: View,
    param: View,
    state1: View,
    state2: View | None,
    beta1: Scalar,
    beta2: Scalar,
    beta3: Scalar,
    alpha: Scalar,
    eps: Scalar,
    step: Scalar,
    lr: Scalar,
    code1: View,
    code2: View | None,
    absmax1: View,
    absmax2: View | None,
    weight_decay: Scalar,
    gnorm_scale: Scalar,
    skip_zeros: bool,
) -> None:
    rule = _rule(name, grad, param, skip_zeros)
    blocks = ceil_div(param.numel, _BLOCK)
    states = _states(rule, state1, state2, param.sizes, torch.uint8)
    scales = _states(rule, absmax1, absmax2, (blocks,), torch.float32)
    updated = {"param_data": param} | {f"{state}_data": tensor for state, tensor in states.items()}
    updated |= {f"{state}_absmax": tensor for state, tensor in scales.items()}
    arguments = _numbers(p, beta1, beta2, beta3, alpha=alpha, eps=eps, step=step, gnorm_scale=gnorm_scale)
    arguments |= {"weight_decay": weight_decay, "lr": lr, "grad": contiguous(p, grad), "size": param.numel}
    for state in states:
        code = code1 if state in rule.first else code2
        check(code is not None, f"{name} needs qmap2")
        arguments[f"{state}_code"] = code and code_table(p, code)
    lanes, local = (min(_GPU_LANES, p.device.group_size), p.device.group_size) if p.device.is_gpu else (1, 1)
    setup = f"{_SETUP} const float trust = 1;"
    kernel = Kernel("ops/bitsandbytes/update_8bit.cl", STATES=tuple(states), RULE=rule.code, SETUP=setup, LANES=lanes)
    with _made_contiguous(p, updated) as dense:
        p.launch(kernel, [ceil_div(blocks * lanes, local)], [local], writes=dense, **dense, **arguments)


def _rule(name: str, grad: View, param: View, skip_zeros: bool) -> _Rule:
    if skip_zeros:
        raise NotImplementedError("bitsandbytes has skip_zeros only on CUDA")
    check(name in _RULES, f"there is no optimizer {name!r}")
    check(grad.sizes == param.sizes, "a gradient must have its parameter's shape")
    check(grad.dtype in FLOATS and param.dtype in FLOATS, "parameters must be floats of 16 or 32 bits")
    return _RULES[name]


def _states(
    rule: _Rule, first: View, second: View | None, sizes: tuple[int, ...], dtype: torch.dtype
) -> dict[str, View]:
    """The tensor of each state. Where `first` holds two, they are stacked."""
    is_stacked = len(rule.first) > 1
    check(not is_stacked or first.sizes[:1] == (2,), "the first state must hold two tensors")
    states = {name: first.select(0, at) if is_stacked else first for at, name in enumerate(rule.first)}
    if rule.has_square:
        check(second is not None, "the second state is missing")
        states |= {"square": second} if second else {}
    for state in states.values():
        message = f"expected a state of {dtype} {list(sizes)}, not {state.dtype} {list(state.sizes)}"
        check((state.sizes, state.dtype) == (sizes, dtype), message)
    return states


def _numbers(p: Builder, *betas: Scalar, **others: Scalar) -> dict[str, Any]:
    return {f"beta{at}": Number(beta, p.device.widest_float) for at, beta in enumerate(betas, 1)} | others


def _sum_squared_update(p: Builder, out: View, rule: _Rule, inputs: Mapping[str, View], numbers: Mapping) -> None:
    terms = p.empty(inputs["grad"].sizes, torch.float32)
    code = f"const T g = grad * gnorm_scale; term = {rule.update};"
    map_elements(p, code, torch.float32, {"term": terms}, inputs, vectors=True, setup=_SETUP, **numbers)
    x = terms.view((terms.numel,))
    reduce_elements(p, sums(sum="x * x"), torch.float32, [0], {"x": x}, {"out": out.view((1,))}, "out = a.sum;")


@contextmanager
def _made_contiguous(p: Builder, tensors: Mapping[str, View]) -> Iterator[dict[str, View]]:
    """A channels-last parameter has channels-last states, but blocks follow the logical order."""
    dense = {name: contiguous(p, tensor) for name, tensor in tensors.items()}
    yield dense
    for name, tensor in tensors.items():
        if dense[name] != tensor:
            copy(p, tensor, dense[name])
