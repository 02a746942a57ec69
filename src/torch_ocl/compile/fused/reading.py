"""Reads a program into a graph, given one call's tensors and sizes."""

from collections.abc import Sequence
from typing import Any

import torch

from torch_ocl.compile.fused.dataflow import Fold, Graph, MustSplit, Node
from torch_ocl.compile.fused.formulas import Call, Operand, lift
from torch_ocl.compile.fused.program import Instruction
from torch_ocl.kernels.reduction import reducers
from torch_ocl.kernels.reduction.moments import MOMENTS
from torch_ocl.plan import Declined, Scalar, View
from torch_ocl.plan.dtypes import compute_dtype

_FLOATS = Operand("tensor", torch.float32)
# For a comparison of the indices a and b: it holds where sign * (a - b) + offset >= 0.
_COMPARISONS = {"ge": (1, 0), "gt": (1, -1), "le": (-1, 0), "lt": (-1, -1)}
_SUBTRACT = Call("aten::sub.Tensor", (_FLOATS, _FLOATS, 1)).to_text()
_EXPONENTIATE = Call("aten::exp", (_FLOATS,)).to_text()
_MOST_IN_REGISTERS = 8192  # elements of a row; each pass along a longer one reads it again


def read(
    program: Sequence[Instruction], tensors: Sequence[View | Scalar], sizes: Sequence[int], numbers: Sequence[Scalar]
) -> tuple[Graph, list[Node]]:
    """The graph and its sinks: stores and checks. `sizes` begins with the rows and their length."""
    kept, reduced = ([size] * (size > 1) for size in sizes[:2])
    while True:
        graph = Graph(kept, reduced)
        try:
            return graph, _Reader(graph, tensors, sizes, numbers).sinks(program)
        except MustSplit as split:
            dims, at = (kept, split.dim) if split.dim < len(kept) else (reduced, split.dim - len(kept))
            dims[at : at + 1] = dims[at] // split.factor, split.factor


def fold(kind: str, dtype: torch.dtype) -> Fold:
    compute = compute_dtype(dtype)
    if kind in ("largest", "smallest"):
        return Fold(reducers.extremes(compute, **{kind: "x"}), compute, ("x",))
    return Fold(MOMENTS if kind == "moments" else reducers.sums(sum="x"), compute, ("x",))


class _Reader:
    def __init__(
        self, graph: Graph, tensors: Sequence[View | Scalar], sizes: Sequence[int], numbers: Sequence[Scalar]
    ) -> None:
        self.graph, self.tensors, self.sizes, self.numbers = graph, tensors, sizes, numbers
        self.calls: dict[tuple[str, Node], Sequence[Node]] = {}  # their operands, by text and result
        self.peaks: dict[Node, Node] = {}  # of the sums that online_softmax has made

    def sinks(self, program: Sequence[Instruction]) -> list[Node]:
        nodes: list[Node] = []
        for kind, operands, dtype, detail, _ in program:
            given = [nodes[operand] for operand in operands]
            nodes.append(self.value(kind, dtype, detail, *given) if dtype else self.index(kind, detail, *given))
        happening = (node for node, line in zip(nodes, program, strict=True) if line.is_per_row or self.sizes[1])
        return [node for node in happening if node.kind in ("store", "check")]

    def index(self, kind: str, detail: Any, *operands: Node) -> Node:
        graph = self.graph
        match kind:
            case "row" | "position":
                return graph.flat(graph.kept if kind == "row" else graph.reduced)
            case "integer" | "size":
                return graph.integer(detail if kind == "integer" else self.sizes[detail])
            case "sum":
                return graph.affine((operand, 1) for operand in operands)
            case "product":
                return graph.affine([(operands[0], operands[1].offset)])
            case "quotient":
                return graph.quotient(operands[0], operands[1].offset)
            case "remainder":
                return graph.remainder(operands[0], operands[1].offset)
            case "coordinate":
                flat, stride, size = operands
                return graph.remainder(graph.quotient(flat, stride.offset, True), size.offset, True)
            case "indirect":
                bounds = 0, max(operands[1].offset - 1, 0)
                return graph.affine([(graph.node("indirect", None, operands[0], bounds=bounds), 1)])
        raise ValueError(f"A fused kernel has no instruction {kind!r}")

    def value(self, kind: str, dtype: torch.dtype, detail: Any, *operands: Node) -> Node:
        graph = self.graph
        match kind:
            case "constant":
                return self.constant(detail, dtype)
            case "number":
                return graph.node("number", dtype, detail=self.numbers[detail])
            case "load" if isinstance(self.tensors[detail], Scalar):
                return graph.node("number", dtype, detail=self.tensors[detail])
            case "load":
                return graph.node("load", dtype, *operands, detail=self.tensors[detail])
            case "index_value":
                index = operands[0]
                return graph.node(kind, dtype, index) if index.operands else self.constant(index.offset, dtype)
            case "cast":
                return self.cast(operands[0], dtype)
            case "call":
                result = self.comparison(Call.from_text(detail), operands) or self.call(detail, dtype, operands)
                self.calls[detail, result] = operands
                return result
            case "reduce" if detail == "sum" and (online := self.online_softmax(operands[0], dtype)):
                return online
            case "reduce":
                inputs = [self.cast(operands[0], compute_dtype(dtype))] if self.sizes[1] else []
                return graph.node("reduce", None, *inputs, detail=fold(detail, dtype))
            case "field" if peak := self.peaks.get(operands[0]):
                # An infinite peak must make the sum NaN, as it does each term.
                total, zero = graph.node("field", dtype, *operands, detail=detail), self.subtract(peak, peak)
                return self.subtract(total, zero)
            case "field":
                return graph.node("field", dtype, *operands, detail=detail)
            case "trial":
                draws = graph.node("draws", None, *operands, self.constant(detail, torch.int64))
                return graph.node("trial", dtype, draws, operands[2])
            case "store":
                index, value, *mask = operands
                return graph.node("store", None, index, self.stored(value, dtype), *mask, detail=self.tensors[detail])
            case "check":
                return graph.node("check", None, *operands)
        raise ValueError(f"A fused kernel has no instruction {kind!r}")

    def online_softmax(self, term: Node, dtype: torch.dtype) -> Node | None:
        """Sums exp(x - the largest x) under a running peak, and so in the pass that finds the largest."""
        (difference,) = self.calls.get((_EXPONENTIATE, term), [term])
        operands = self.calls.get((_SUBTRACT, difference))
        if difference is term or not operands or dtype != torch.float32 or self.sizes[1] <= _MOST_IN_REGISTERS:
            return None
        x, peak = operands
        largest = self.graph.node("reduce", None, x, detail=fold("largest", dtype))
        if peak.kind != "field" or peak.operands != (largest,):
            return None
        total = self.graph.node("reduce", None, x, detail=Fold(reducers.exponentials(dtype), dtype, ("x",)))
        self.peaks[total] = peak
        return total

    def subtract(self, a: Node, b: Node) -> Node:
        return self.call(_SUBTRACT, torch.float32, (a, b))

    def constant(self, number: float, dtype: torch.dtype) -> Node:
        widest = torch.float64 if isinstance(number, float) else torch.uint64 if number >> 63 > 0 else torch.int64
        return self.graph.node(
            "constant", dtype, detail=torch.tensor(number, dtype=widest, device="cpu").to(dtype).item()
        )

    def cast(self, value: Node, dtype: torch.dtype) -> Node:
        is_narrow = compute_dtype(dtype) != dtype
        if value.kind == "constant":
            return self.constant(value.detail, dtype)
        if value.kind == "number" and value.dtype in (torch.float64, torch.int64) and dtype.is_floating_point:
            value = self.graph.node("number", compute_dtype(dtype), detail=value.detail)  # so no kernel needs fp64
        if is_narrow and value.dtype == dtype and value.kind in ("load", "cast"):
            return value
        if value.dtype and compute_dtype(value.dtype) == dtype:
            return value
        return self.graph.node("cast", dtype, value)

    def stored(self, value: Node, dtype: torch.dtype) -> Node:
        """The store itself rounds."""
        is_rounding = value.kind == "cast" and value.dtype == dtype != compute_dtype(dtype)
        return self.cast(value.operands[0] if is_rounding else value, compute_dtype(dtype))

    def comparison(self, call: Call, operands: Sequence[Node]) -> Node | None:
        """Of indices, as in `cat` and padding. In this form a whole vector is seen to have one outcome."""
        form = _COMPARISONS.get(call.op.removeprefix("aten::").partition(".")[0])
        if not form or len(operands) != 2 or any(operand.dtype != torch.int64 for operand in operands):
            return None
        if any(operand.kind not in ("index_value", "constant") for operand in operands):
            return None
        a, b = (x.operands[0] if x.operands else self.graph.integer(x.detail) for x in operands)
        gap = self.graph.affine([(a, form[0]), (b, -form[0])], form[1])
        if gap.bounds[0] >= 0 or gap.bounds[1] < 0:
            return self.constant(gap.bounds[0] >= 0, torch.bool)
        return self.graph.node("nonnegative", torch.bool, gap)

    def call(self, text: str, dtype: torch.dtype, operands: Sequence[Node]) -> Node:
        lifted = lift(text)
        if not lifted:
            raise Declined(f"{text} has no formula")
        declared = [value.dtype for value in Call.from_text(text).arguments if isinstance(value, Operand)]
        compute, arguments = lifted.function.compute, []
        for operand, constant, rounding in lifted.sources:
            value = self.constant(constant, rounding or compute) if operand is None else operands[operand]
            if operand is not None and dtype == torch.bool:  # a test must see what eager would have stored
                rounding = rounding or (declared[operand] if compute_dtype(declared[operand]) == compute else None)
            arguments.append(self.cast(self.cast(value, rounding) if rounding else value, compute))
        if compute_dtype(dtype) == compute != torch.bool:
            return self.graph.node("apply", dtype, *arguments, detail=lifted.function)
        result = self.graph.node(
            "apply", torch.uint8 if compute == torch.bool else compute, *arguments, detail=lifted.function
        )
        return self.cast(result, dtype)
