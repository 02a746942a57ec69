"""Runs translation.py's program in plain ops: for `verify()`, and on a device that no kernel fits."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ocl.compile.flex.translation import INDICES
from torch_ocl.compile.flex.unfused import Functions
from torch_ocl.compile.fused.formulas import Call, Operand
from torch_ocl.compile.fused.program import from_text
from torch_ocl.plan.dtypes import compute_dtype


def functions(text: str, captured: Sequence[Tensor], numbers: Sequence[Any]) -> Functions:
    program = from_text(text)
    results = {line.detail: line.operands[0] for line in program if line.kind == "result"}

    def run(result: str, unchanged: Tensor, indices: Sequence[Tensor], **inputs: Tensor) -> Tensor:
        inputs |= dict(zip(INDICES, indices, strict=True))

        @functools.cache
        def value(number: int) -> Tensor:
            kind, operands, dtype, detail, _ = program[number]
            assert dtype
            given = [value(operand) for operand in operands]
            match kind:
                case "input":
                    found = inputs[detail]
                case "constant" | "number":
                    found = unchanged.new_full((1,), detail if kind == "constant" else numbers[detail], dtype=dtype)
                case "load":
                    found = captured[detail][tuple(given)]
                case "cast":
                    found = given[0].to(dtype)
                case _:
                    found = _call(Call.from_text(detail), dtype, given)
            return torch.atleast_1d(found.to(compute_dtype(dtype)))

        return value(results[result]) if result in results else unchanged

    return Functions(
        lambda *indices: run("mask", indices[0].new_ones(1, dtype=torch.bool), indices),
        lambda score, *indices: run("score", score, indices, score=score),
        lambda score, gradient, *indices: [run("gradient", gradient, indices, score=score, gradient=gradient)],
    )


def _call(call: Call, dtype: torch.dtype, given: Sequence[Tensor]) -> Tensor:
    declared = [argument for argument in call.arguments if isinstance(argument, Operand)]
    return call.run(
        *(
            value.item() if rank == "number" else value.to(own) if dtype == torch.bool else value
            for value, (rank, own) in zip(given, declared, strict=True)
        )
    )
