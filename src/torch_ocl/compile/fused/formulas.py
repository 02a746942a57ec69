"""Takes a pointwise op's statements from its eager planner, so that no formula is written twice."""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch

from torch_ocl import ops
from torch_ocl.compile.fused.program import dtype_name
from torch_ocl.dispatch.schemas import find_op
from torch_ocl.ops.pointwise.formula import MATH, ZERO_CHECK
from torch_ocl.plan import Builder, Capabilities, Declined, Invalid, Number, Scalar, View
from torch_ocl.plan.specs import Guard, Memory
from torch_ocl.plan.table import KERNELS, Planner

# Type promotion tells them apart: a tensor with dimensions, one with none, one with none on the CPU, and a number.
Rank = Literal["tensor", "scalar", "host", "number"]


class Operand(NamedTuple):
    rank: Rank
    dtype: torch.dtype


class Call(NamedTuple):
    op: str  # "aten::add.Tensor"
    arguments: tuple[Any, ...]  # all of the schema's; each is an Operand or a constant

    def to_text(self) -> str:
        def plain(value: Any) -> Any:
            return [value.rank, dtype_name(value.dtype)] if isinstance(value, Operand) else value

        return json.dumps([self.op, *map(plain, self.arguments)], separators=(",", ":")).replace('"', "'")

    def run(self, *operands: Any) -> torch.Tensor:
        op, given = find_op(self.op), iter(operands)
        positional, keywords = op.bind([next(given) if isinstance(x, Operand) else x for x in self.arguments], op)
        packet = getattr(torch.ops.aten, op.base_name.removeprefix("aten::"))
        return getattr(packet, op.schema.overload_name or "default")(*positional, **keywords)

    @staticmethod
    def from_text(text: str) -> Call:
        op, *values = json.loads(text.replace("'", '"'))
        return Call(op, tuple(Operand(v[0], getattr(torch, v[1])) if isinstance(v, list) else v for v in values))


@dataclass(frozen=True)
class Function:
    """Statements that set `out` from the parameters, which all have the type T."""

    code: str
    parameters: tuple[str, ...]
    compute: torch.dtype
    takes_vectors: bool


class Source(NamedTuple):
    """Where a parameter's value comes from."""

    operand: int | None
    constant: float = 0
    rounding: torch.dtype | None = None


class Lifted(NamedTuple):
    function: Function
    sources: tuple[Source, ...]
    result: torch.dtype
    divides: bool = False  # the caller must raise where the second parameter is zero


def is_pointwise(op: str) -> bool:
    ops.load()
    entry = KERNELS.get(op)
    return isinstance(entry, Planner) and entry.host_scalars


def lift(call: str, fp64: bool = True, may_divide: bool = False) -> Lifted | None:
    """None unless the eager op is one plain pointwise launch that cannot fail, or only by dividing integers."""
    lifted = _lift(call, fp64, torch.get_default_dtype())
    return lifted if lifted and (may_divide or not lifted.divides) else None


@functools.lru_cache(4096)
def _lift(text: str, fp64: bool, _default_dtype: torch.dtype) -> Lifted | None:
    call = Call.from_text(text)
    if not is_pointwise(call.op):
        return None
    op, p = find_op(call.op), Builder(Capabilities(kind="cpu", fp64=fp64))
    asked: list[Guard] = []
    specs, operands = [], [slot for slot, value in enumerate(call.arguments) if isinstance(value, Operand)]
    for slot, (argument, value) in enumerate(zip(op.arguments, call.arguments, strict=True)):
        if isinstance(value, Operand) and value.rank in ("tensor", "scalar"):
            sizes = (2,) * (value.rank == "tensor")
            value = View(Memory(slot), value.dtype, sizes, (1,) * len(sizes))
        elif isinstance(value, Operand):
            value = Scalar(slot, value.dtype, value.rank == "number", 1, asked)
        elif value is not None and any(kind in str(argument.type) for kind in ("Tensor", "number", "float")):
            value = Scalar.of(float(value) if "float" in str(argument.type) else value, slot, [])
        specs.append(value)
    positional, keywords = op.bind(specs, op)
    try:
        result = KERNELS[call.op].function(p, *positional, **keywords)
    except (Declined, Invalid):
        return None
    if asked or len(p.launches) != 1 or not isinstance(result, View):
        return None
    if not all(slot in operands or _fits(call.arguments[slot], dtype) for slot, dtype in p.range_checks):
        return None
    kernel, arguments = dict[str, Any](p.launches[0].kernel.constants), p.launches[0].arguments
    code = kernel.get("code", "").removeprefix(ZERO_CHECK)
    if kernel.get("includes") != (MATH,) or "RAISE" in code:
        return None
    inputs = [access for access in kernel["accesses"] if access.is_input]
    if len(kernel["accesses"]) != len(inputs) + 1 or arguments.get("out_data") != result:
        return None

    def source(access: Any) -> Source:
        value = arguments.get(f"{access.name}_data") or arguments[f"{access.name}_number"]
        value = value.source if isinstance(value, Number) else value
        rounding = getattr(torch, access.rounding) if access.rounding else None
        if not isinstance(value, View | Scalar):
            return Source(None, value, rounding)
        slot = value.memory.slot if isinstance(value, View) else value.slot
        if slot in operands:
            return Source(operands.index(slot), 0, rounding)
        return Source(None, call.arguments[slot], rounding)

    function = Function(code, tuple(access.name for access in inputs), kernel["compute"], kernel["lanes"] > 1)
    return Lifted(function, tuple(map(source, inputs)), result.dtype, code != kernel["code"])


def _fits(value: float, dtype: torch.dtype) -> bool:
    if dtype.is_floating_point:
        return not torch.finfo(dtype).max < abs(value) < torch.inf
    return torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max
