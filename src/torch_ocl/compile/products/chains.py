"""Elementwise work after a product, as an epilogue's statements, a launch of its own, or the CPU's ops.

A chain is a fused program with no indices and no store. Its loads name tensors that broadcast to the result, the
product first, and its last value is the result.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ocl.compile.fused import planning, reference
from torch_ocl.compile.fused.dataflow import Node, needed
from torch_ocl.compile.fused.formulas import Function
from torch_ocl.compile.fused.program import Instruction, from_text, to_text
from torch_ocl.compile.fused.reading import read
from torch_ocl.compile.fused.values import cast_code
from torch_ocl.gemm.epilogue import Library
from torch_ocl.plan import Builder, View
from torch_ocl.plan.dtypes import c_type, compute_dtype
from torch_ocl.plan.layout import Shape, dense_strides
from torch_ocl.plan.specs import Memory

# Ops whose result a tiny error can change by a whole step.
_JUMPS = re.compile(r"floor|ceil|trunc|round|frac|remainder|fmod|sign|sgn|heaviside")


def statements(chain: str, names: Sequence[str], sums: int, dtype: torch.dtype) -> tuple[str, Library]:
    """`names` are the variables that hold its tensors. The first `sums` of them have not been rounded to `dtype`."""
    lines = [
        line._replace(dtype=compute_dtype(dtype)) if line.kind == "load" and line.detail < sums else line
        for line in from_text(chain)
    ]
    tensors = [View(Memory(slot), dtype, (), ()) for slot in range(len(names))]
    _, (store,) = read(_located(lines, (), [()] * len(names), dtype), tensors, (1, 1), ())
    functions: dict[Function, str] = {}
    variables: dict[Node, str] = {}
    code = []
    for node in needed([store.operands[1]]):
        if node.dtype:
            value = _expression(node, [variables.get(operand, "") for operand in node.operands], names, functions)
            variables[node] = f"v{len(variables)}"
            code.append(f"const {c_type(node.dtype).value} {variables[node]} = {value};")
    is_smooth = not any(line.kind == "call" and _JUMPS.search(line.detail) for line in lines)
    scalar_functions = tuple((name, function, 1) for function, name in functions.items())
    library = Library("compile/fused/formulas.cl", scalar_functions, is_smooth and dtype.itemsize == 2)
    return "\n  ".join([*code, f"y = {variables[store.operands[1]]};"]), library


def apply_in_place(p: Builder, chain: str, out: View, others: Sequence[View]) -> None:
    if out.numel:
        tensors = [tensor.expand(out.sizes) for tensor in (out, *others)]
        program = _located(from_text(chain), out.sizes, [tensor.strides for tensor in tensors], out.dtype)
        graph, sinks = read(program, tensors, (out.numel, 1), ())
        planning.plan(p, graph, sinks, graph.reduced)


def apply_on_cpu(chain: str, sums: Tensor, others: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """The result has the layout of `sums`, which is dense."""
    out = torch.empty_like(sums, dtype=dtype)
    if out.numel():
        tensors = [tensor.expand(sums.shape) for tensor in (sums, *others)]
        *program, store = _located(from_text(chain), tuple(sums.shape), [x.stride() for x in tensors], dtype)
        reference.run(to_text([*program, store._replace(detail=len(tensors))]), tensors, [out], (out.numel(), 1), ())
    return out


def _located(
    chain: Sequence[Instruction], sizes: Shape, strides: Sequence[Shape], dtype: torch.dtype
) -> list[Instruction]:
    """A whole program, with a row for each element. It stores over its first tensor."""
    program: list[Instruction] = []

    def emit(kind: str, *operands: int, dtype: torch.dtype | None = None, detail: Any = None) -> int:
        program.append(Instruction(kind, operands, dtype, detail))
        return len(program) - 1

    def integer(number: int) -> int:
        return emit("integer", detail=number)

    row, steps = emit("row"), dense_strides(sizes)
    at = {
        dim: emit("coordinate", row, integer(steps[dim]), integer(size)) for dim, size in enumerate(sizes) if size > 1
    }
    indices = [emit("sum", integer(0), *(emit("product", at[dim], integer(own[dim])) for dim in at)) for own in strides]
    first = len(program)
    for kind, operands, own_dtype, detail, _ in chain:
        moved = [indices[detail]] if kind == "load" else [first + operand for operand in operands]
        emit(kind, *moved, dtype=own_dtype, detail=detail)
    emit("store", indices[0], len(program) - 1, dtype=dtype, detail=0)
    return program


def _expression(node: Node, operands: Sequence[str], names: Sequence[str], functions: dict[Function, str]) -> str:
    assert node.dtype
    match node.kind:
        case "load":
            return names[node.detail.memory.slot]
        case "apply":
            name = functions.setdefault(node.detail, f"op{len(functions)}")
            return f"{name}_{c_type(node.detail.compute).name}_1({', '.join(operands)})"
        case "cast":
            return cast_code(operands[0], node.operands[0].dtype or torch.int64, node.dtype)
    if not node.dtype.is_floating_point:
        return f"{int(node.detail) % (1 << 64)}UL"
    if math.isfinite(node.detail):
        return float(node.detail).hex() + "f" * (node.dtype != torch.float64)
    return "NAN" if math.isnan(node.detail) else "INFINITY" if node.detail > 0 else "-INFINITY"
