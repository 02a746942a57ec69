"""Prints translation.py's program as the statements that attention/flex.cl takes."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from torch_ocl.attention.flex import Additions, Statements
from torch_ocl.compile.fused.formulas import Function, Lifted, Source, lift
from torch_ocl.compile.fused.program import Instruction
from torch_ocl.compile.fused.values import cast_code
from torch_ocl.plan import Declined, Failure, Number, Scalar, View
from torch_ocl.plan.dtypes import c_type, compute_dtype

_INDICES = {"batch": "batch", "head": "head", "query": "QUERY_INDEX", "key": "KEY_INDEX"}
_FAILURES = {
    "bad_index": Failure("index out of range"),
    "by_zero": Failure("ZeroDivisionError", is_index_error=False),
}


def print_program(
    program: Sequence[Instruction],
    captured: Sequence[View],
    numbers: Sequence[Scalar],
    sizes: Sequence[int],
    lanes: int,
) -> Additions:
    """`sizes` are the scores'."""
    printer = _Printer(program, captured, numbers, dict(zip(_INDICES, sizes, strict=True)), lanes)
    results = {line.detail: line.operands[0] for line in program if line.kind == "result"}
    mask = printer.print_mask(results["mask"]) if "mask" in results else ""
    score, gradient = (printer.print_real(results[name]) if name in results else "" for name in ("score", "gradient"))
    failures = tuple(name for name in _FAILURES if name in printer.arguments)
    narrow = {line.dtype for line in program if line.dtype and line.dtype != compute_dtype(line.dtype)}
    constants = {
        "flex": Statements("compile/fused/formulas.cl", mask, score, gradient, failures, printer.clamps),
        "functions": tuple((name, *key) for key, name in printer.functions.items()),
        "CODECS": tuple(sorted(c_type(dtype).name for dtype in narrow)),
    }
    return constants, printer.arguments


class _Printer:
    """Values are computed lane by lane. On a CPU, those that depend on the score are vectors if they all can be."""

    def __init__(
        self,
        program: Sequence[Instruction],
        captured: Sequence[View],
        numbers: Sequence[Scalar],
        sizes: dict[str, int],
        lanes: int,
    ) -> None:
        self.program, self.captured, self.numbers, self.sizes, self.lanes = program, captured, numbers, sizes, lanes
        self.arguments: dict[str, Any] = {}
        self.functions: dict[tuple[Function, int], str] = {}
        self.clamps = False
        self._inputs: list[set[str]] = []  # that each value depends on
        for line in program:
            own = {line.detail} if line.kind == "input" else set()
            self._inputs.append(own.union(*(self._inputs[operand] for operand in line.operands)))
        self._begin()

    def print_mask(self, result: int) -> str:
        self._begin()
        self._in_lane.append(f"is_allowed = {self._scalar(result)};")
        return "\n".join(self._in_lane)

    def print_real(self, result: int) -> str:
        self._begin()
        if self.lanes > 1 and self._takes_vectors(result):
            self._after.append(f"result = {self._vector(result)};")
        else:
            self._in_lane.append(f"LANE(float, result, lane) = {self._scalar(result)};")
        return "\n".join([*self._before, "EACH_UNROLLED_LANE {", *self._in_lane, "}", *self._after])

    def _begin(self) -> None:
        self._before: list[str] = []
        self._in_lane: list[str] = []
        self._after: list[str] = []
        self._names: set[str] = set()

    def _is_real(self, number: int) -> bool:
        return bool(self._inputs[number] - _INDICES.keys())

    def _takes_vectors(self, number: int) -> bool:
        """A bool is then 0 or 1."""
        line = self.program[number]
        if not self._is_real(number) or line.kind == "input":
            return True
        is_widening = line.kind == "cast" and line.dtype == torch.float32
        is_vector_call = line.kind == "call" and _lifted(line).function.takes_vectors
        return (is_widening or is_vector_call) and all(map(self._takes_vectors, line.operands))

    def _vector(self, number: int) -> str:
        line, name = self.program[number], f"reals{number}"
        if not self._is_real(number):
            return self._gathered(self._scalar(number))
        if line.kind != "call":
            return line.detail if line.kind == "input" else self._vector(line.operands[0])
        if name not in self._names:
            self._names.add(name)
            operands = [
                self._vector(line.operands[source.operand])
                if source.operand is not None and self._is_real(line.operands[source.operand])
                else self._gathered(self._parameter(line, source))
                for source in _lifted(line).sources
            ]
            self._after.append(f"const real {name} = {self._call(line, self.lanes, operands)};")
        return name

    def _gathered(self, code: str) -> str:
        name = f"gathered{len(self._before)}"
        self._before.append(f"real {name};")
        self._in_lane.append(f"LANE(float, {name}, lane) = {code};")
        return name

    def _scalar(self, number: int) -> str:
        line, name = self.program[number], f"value{number}"
        assert line.dtype
        if name not in self._names:
            self._names.add(name)
            self._in_lane.append(f"const {c_type(line.dtype).value} {name} = {self._code(line, line.dtype)};")
        return name

    def _code(self, line: Instruction, dtype: torch.dtype) -> str:
        match line.kind:
            case "input":
                return _INDICES.get(line.detail) or f"LANE(float, {line.detail}, lane)"
            case "constant":
                return _literal(line.detail, dtype)
            case "number":
                self.arguments[f"number{line.detail}"] = Number(self.numbers[line.detail], dtype)
                return f"number{line.detail}"
            case "load":
                return self._load(line)
            case "cast":
                return self._cast(line.operands[0], dtype)
        lifted = _lifted(line)
        operands = [self._parameter(line, source) for source in lifted.sources]
        if lifted.divides:
            divisor = lifted.sources[1]
            if divisor.operand is not None or not divisor.constant:
                self._check("by_zero", f"{operands[1]} == 0", line.operands[-1])
        code = self._call(line, 1, operands)
        return code if compute_dtype(dtype) == lifted.function.compute else cast_code(code, torch.int64, dtype)

    def _cast(self, number: int, dtype: torch.dtype) -> str:
        return cast_code(self._scalar(number), self.program[number].dtype or dtype, dtype)

    def _parameter(self, line: Instruction, source: Source) -> str:
        compute = _lifted(line).function.compute
        if source.operand is None:
            return _literal(source.constant, source.rounding or compute)
        operand, rounding = line.operands[source.operand], source.rounding
        own = self.program[operand].dtype
        if line.dtype == torch.bool and own and compute_dtype(own) == compute:
            rounding = rounding or own  # a test must see what eager would have stored
        return f"({self._cast(operand, rounding or compute)})"

    def _call(self, line: Instruction, lanes: int, operands: Sequence[str]) -> str:
        function = _lifted(line).function
        name = self.functions.setdefault((function, lanes), f"op{len(self.functions)}")
        return f"{name}_{c_type(function.compute).name}_{lanes}({', '.join(operands)})"

    def _load(self, line: Instruction) -> str:
        """A bad index reads element 0, and raises."""
        tensor, name = self.captured[line.detail], f"captured{line.detail}"
        if not tensor.numel:
            raise Declined("a captured tensor is empty")
        self.arguments |= {name: tensor, f"{name}_sizes": tensor.sizes, f"{name}_strides": tensor.strides}
        terms = []
        for dim, operand in enumerate(line.operands):
            index, size, source = self._scalar(operand), f"{name}_sizes[{dim}]", self.program[operand]
            if source.kind == "input" and self.sizes[source.detail] <= tensor.sizes[dim]:
                self.clamps |= source.detail in ("query", "key")
            else:
                is_bad = f"({index} < -{size} | {index} >= {size})"
                self._check("bad_index", is_bad, operand)
                index = f"({is_bad} ? 0 : (index_t){index} + ({index} < 0 ? {size} : 0))"
            terms.append(f"{index} * {name}_strides[{dim}]")
        return f"LOAD({name}, {' + '.join(terms) or 0})"

    def _check(self, failure: str, is_bad: str, number: int) -> None:
        self.arguments[failure] = _FAILURES[failure]
        self.clamps |= bool(self._inputs[number] & {"query", "key"})
        self._in_lane.append(f"has_{failure} |= {is_bad};")


def _lifted(line: Instruction) -> Lifted:
    lifted = lift(line.detail, may_divide=True)
    if not lifted:
        raise Declined(f"{line.detail} has no formula")
    return lifted


def _literal(number: float, dtype: torch.dtype) -> str:
    type = c_type(dtype).value
    if not dtype.is_floating_point:
        return f"(({type}){int(bool(number) if dtype == torch.bool else number) % (1 << 64)}UL)"
    number = torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype).item()
    if math.isfinite(number):
        return f"({float(number).hex()}{'f' * (type == 'float')})"
    return f"(({type}){'NAN' if math.isnan(number) else 'INFINITY' if number > 0 else '-INFINITY'})"
