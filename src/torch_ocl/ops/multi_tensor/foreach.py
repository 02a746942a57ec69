"""The pointwise `_foreach_*` ops: each item is planned by the op on one tensor, and the launches are joined."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch_ocl.kernels.batch import batched
from torch_ocl.kernels.copy import copy, fill
from torch_ocl.ops.pointwise import activations, arithmetic, complex_parts, logic, special, unary  # noqa: F401 (they register the item ops)
from torch_ocl.plan import Builder, Scalar, View, planner, require
from torch_ocl.plan.table import KERNELS

_UNARY = (
    *("abs", "acos", "asin", "atan", "ceil", "cos", "cosh", "erf", "erfc", "exp", "expm1", "floor", "frac", "lgamma"),
    *("log", "log10", "log1p", "log2", "neg", "reciprocal", "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt"),
    *("tan", "tanh", "trunc"),
)
# Overloads of a foreach op, and the op that plans each item.
_ITEM_OPS = {
    **{name: name for name in _UNARY},
    "add.List add.Tensor": "add.Tensor",
    "sub.List": "sub.Tensor",
    "mul.List mul.Tensor mul.Scalar mul.ScalarList": "mul.Tensor",
    "div.List div.Tensor div.Scalar div.ScalarList": "div.Tensor",
    "addcmul.Scalar addcmul.ScalarList": "addcmul",
    "addcdiv.Scalar addcdiv.ScalarList": "addcdiv",
    "lerp.Scalar lerp.ScalarList": "lerp.Scalar",
    "lerp.List": "lerp.Tensor",
    "pow.Scalar pow.ScalarList": "pow.Tensor_Scalar",
    "pow.List pow.ScalarAndTensor": "pow.Tensor_Tensor",
    "clamp_min.Scalar clamp_min.ScalarList maximum.Scalar maximum.ScalarList": "clamp_min",
    "clamp_max.Scalar clamp_max.ScalarList minimum.Scalar minimum.ScalarList": "clamp_max",
    "clamp_min.List maximum.List": "maximum",
    "clamp_max.List minimum.List": "minimum",
}


def items(*values: Any) -> list[tuple[Any, ...]]:
    """The arguments of each item: one from each list, with the other values repeated."""
    lengths = {len(value) for value in values if isinstance(value, tuple)}
    require(len(lengths) == 1 and 0 not in lengths, "the lists must have one length, and not be empty")
    length = lengths.pop()
    return list(zip(*(value if isinstance(value, tuple) else [value] * length for value in values), strict=True))


def _register(overloads: str, item_op: str, *added: Any) -> None:
    plan_item = KERNELS[f"aten::{item_op}"].function

    @planner(*(f"_foreach_{name}" for name in overloads.split()), host_scalars=True, casts_output=True)
    def foreach(p: Builder, *values: Any, **keywords: Any) -> list[View]:
        values = (*values, *keywords.values(), *added)
        require(not any(isinstance(value, View) and value.ndim for value in values), "a shared tensor must be 0-dim")
        with batched(p):
            return [
                plan_item(replace(p, destinations=p.destinations[index : index + 1]), *arguments)
                for index, arguments in enumerate(items(*values))
            ]


for _overloads, _op in _ITEM_OPS.items():
    _register(_overloads, _op)
_register("add.Scalar add.ScalarList", "add.Tensor", 1)
_register("sub.Scalar sub.ScalarList", "sub.Tensor", 1)


@planner("_foreach_zero_", writes_expanded=True)
def foreach_zero_(p: Builder, tensors: Sequence[View]) -> None:
    with batched(p):
        for (tensor,) in items(tensors):
            fill(p, tensor, 0)


@planner("_foreach_copy_", host_scalars=True)
def foreach_copy_(p: Builder, targets: Sequence[View], sources: Sequence[View], non_blocking: bool) -> None:
    with batched(p):
        for target, source in items(targets, sources):
            fill(p, target, source) if isinstance(source, Scalar) else copy(p, target, source)
