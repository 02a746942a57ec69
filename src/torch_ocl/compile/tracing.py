"""Turns the loop bodies of one fused group into a program. Inductor calls a method for each op of a body."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, cast

import sympy
import torch

from torch_ocl.compile.fused.formulas import Call, Operand, lift
from torch_ocl.compile.fused.program import Instruction
from torch_ocl.compile.inductor import V

TRIAL = "trial "  # begins the text of a dropout's draw, where other texts are Calls

# The ops that Inductor's own lowerings of views, gathers and reductions are written in, and any further arguments.
_PRIMITIVES: dict[str, tuple[Any, ...]] = {
    **{name: (f"{name}.Tensor",) for name in ("mul", "eq", "ne", "lt", "le", "gt", "ge")},
    **{name: (name,) for name in ("neg", "maximum", "minimum", "sqrt", "logical_and", "logical_or", "logical_not")},
    "add": ("add.Tensor", 1),
    "sub": ("sub.Tensor", 1),
    "truediv": ("div.Tensor",),
    "div_rn": ("div.Tensor",),
    "square": ("pow.Tensor_Scalar", 2),
    "and_": ("bitwise_and.Tensor",),
    "or_": ("bitwise_or.Tensor",),
    "where": ("where.self",),
}
_REDUCTIONS = {"sum": "sum", "max": "largest", "any": "largest", "min": "smallest", "welford_reduce": "moments"}


class Value(NamedTuple):
    number: int
    dtype: torch.dtype


class Tracer:
    """`local` names the buffers that nothing outside the group reads."""

    def __init__(self, rows: sympy.Expr, length: sympy.Expr, local: Collection[str]) -> None:
        self.sizes: list[sympy.Expr] = [rows, length]
        self.numbers: list[sympy.Expr] = []
        self.inputs: list[str] = []  # as the wrapper names them
        self.outputs: list[str] = []
        self._program: list[Instruction] = []
        self._known: dict[str, int] = {}
        self._local = local
        self._symbols: dict[sympy.Symbol, int] = {}
        self._in_range: dict[sympy.Symbol, Value] = {}  # for each index that comes from data
        self._stored: dict[str, Value] = {}
        self._mask: Value | None = None
        self._is_per_row = False

    def trace(self, node: Any) -> None:
        """A node does something once for each row, or once for each element."""
        outer, inner = node.get_ranges()
        rows, length = self.sizes[:2]
        row, position = self._emit("row"), self._emit("position")
        self._mask = None
        self._is_per_row = not node.is_reduction() and node.group[1][0] == rows
        if length == 1 and not node.is_reduction() and not self._is_per_row:  # a shorter loop, from combining.py
            self._mask = self.lt(*(self.index_expr(x, torch.int64) for x in (self._symbol(row), node.group[1][0])))
        elif not node.is_reduction() and not self._is_per_row:
            row = self._emit("sum", self._emit("product", row, self._index(length)), position)
        with V.set_ops_handler(cast(Any, self)):
            node._body(self._unflatten(row, outer), self._unflatten(position, inner))

    def finish(self) -> list[Instruction]:
        self.inputs = [name for name in self.inputs if name not in self.outputs]
        slots = {name: slot for slot, name in enumerate((*self.inputs, *self.outputs))}
        accesses = ("load", "store")
        return [line._replace(detail=slots[line.detail]) if line.kind in accesses else line for line in self._program]

    def _emit(
        self, kind: str, *operands: int, dtype: torch.dtype | None = None, detail: Any = None, is_per_row: bool = False
    ) -> int:
        line = Instruction(kind, operands, dtype, detail, is_per_row)
        if repr(line) not in self._known:
            self._known[repr(line)] = len(self._program)
            self._program.append(line)
        return self._known[repr(line)]

    def _value(self, kind: str, dtype: torch.dtype, *operands: int | Value | None, **options: Any) -> Value:
        numbers = (x.number if isinstance(x, Value) else x for x in operands if x is not None)
        return Value(self._emit(kind, *numbers, dtype=dtype, **options), dtype)

    def _symbol(self, index: int) -> sympy.Symbol:
        symbol = sympy.Symbol(f"at{index}", integer=True, nonnegative=True)
        self._symbols[symbol] = index
        return symbol

    def _unflatten(self, flat: int, sizes: Sequence[sympy.Expr]) -> list[sympy.Symbol]:
        steps = ((self._index(sympy.Mul(*sizes[dim + 1 :])), self._index(size)) for dim, size in enumerate(sizes))
        return [self._symbol(self._emit("coordinate", flat, *step)) for step in steps]

    def _is_size(self, expr: sympy.Expr) -> bool:
        return not any(symbol in self._symbols for symbol in expr.free_symbols)

    def _index(self, expr: sympy.Expr | int) -> int:
        expr = sympy.sympify(expr)
        if self._is_size(expr):
            expr = V.graph.sizevars.simplify(expr.expand(identity=True))
            if expr.is_Integer:
                return self._emit("integer", detail=int(expr))
            return self._emit("size", detail=_place(self.sizes, expr))
        if expr in self._symbols:
            return self._symbols[expr]
        kind, (first, *others) = type(expr).__name__, expr.args
        if kind == "Add":
            return self._emit("sum", *map(self._index, expr.args))
        if kind == "Identity":
            return self._index(first)
        if kind == "Mul" and len(varying := [part for part in expr.args if not self._is_size(part)]) == 1:
            factor = sympy.Mul(*filter(self._is_size, expr.args))
            return self._emit("product", self._index(varying[0]), self._index(factor))
        if (
            kind == "Where" and first.rel_op == "<" and self._is_size(step := others[0] - others[1])
        ):  # it wraps an index
            is_below = self.lt(*(self.index_expr(side, torch.int64) for side in first.args))
            choice = self._emit("indirect", is_below.number, self._index(2))
            return self._emit("sum", self._index(others[1]), self._emit("product", choice, self._index(step)))
        if all(map(self._is_size, others)):
            if kind in ("FloorDiv", "CleanDiv"):
                return self._emit("quotient", *map(self._index, expr.args))
            if kind in ("Mod", "PythonMod"):
                return self._emit("remainder", *map(self._index, expr.args))
            if kind == "ModularIndexing":
                quotient = self._emit("quotient", self._index(first), self._index(others[0]))
                return self._emit("remainder", quotient, self._index(others[1]))
        raise NotImplementedError(f"a fused kernel cannot compute the index {expr}")

    def _primitive(self, op: str, constants: Sequence[Any], *operands: Value) -> Value:
        text = Call(f"aten::{op}", (*(Operand("tensor", x.dtype) for x in operands), *constants)).to_text()
        lifted = lift(text)
        if not lifted:
            raise NotImplementedError(f"a fused kernel cannot compute {text}")
        return self._value("call", lifted.result, *operands, detail=text)

    def __getattr__(self, name: str) -> Callable[..., Value]:
        if name not in _PRIMITIVES:
            raise AttributeError(f"a fused kernel has no op {name}")
        return functools.partial(self._primitive, _PRIMITIVES[name][0], _PRIMITIVES[name][1:])

    def _both(self, first: Value | None, second: Value) -> Value:
        return self.and_(first, second) if first else second

    def inline_asm_elementwise(self, *operands: Value, asm: str, dtype: torch.dtype, **_: Any) -> Value:
        """Our own lowerings travel in this op, whose text Inductor does not read."""
        if not asm.startswith(TRIAL):
            return self._value("call", dtype, *operands, detail=asm)
        seed, offset, element = operands
        place = self._program[element.number]
        index = place.operands[0] if place.operands else self._index(place.detail)
        return self._value("trial", dtype, seed, offset, index, detail=int(asm.removeprefix(TRIAL)))

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return self.add(self.mul(a, b), c)

    def identity(self, value: Value) -> Value:
        return value

    def constant(self, value: float, dtype: torch.dtype) -> Value:
        number = value if isinstance(value, int | float) else int(value) if value == int(value) else float(value)
        return self._value("constant", dtype, detail=number)

    def index_expr(self, expr: sympy.Expr, dtype: torch.dtype) -> Value:
        expr = sympy.sympify(expr)
        if self._is_size(expr) and not expr.is_integer:
            return self._value("number", dtype, detail=_place(self.numbers, expr))
        return self._value("index_value", dtype, self._index(expr))

    value_expr = index_expr

    def to_dtype(self, value: Value, dtype: torch.dtype, *_: Any, **__: Any) -> Value:
        return self._value("cast", dtype, value)

    def masked(self, mask: Value, body: Callable[[], Value], other: float) -> Value:
        outer, self._mask = self._mask, self._both(self._mask, mask)
        value = body()
        self._mask = outer
        return self.where(mask, value, self.constant(other, value.dtype))

    def indirect_indexing(self, value: Value, size: sympy.Expr, check: bool = True, wrap_neg: bool = True) -> Any:
        """An index out of range reads element 0 and writes nothing."""
        value, limit = self.to_dtype(value, torch.int64), self.index_expr(size, torch.int64)
        zero = self.constant(0, torch.int64)
        if wrap_neg:
            value = self.where(self.lt(value, zero), self.add(value, limit), value)
        is_in_range = self._is_in_range(value, limit, check)
        symbol = self._symbol(self._emit("indirect", self.where(is_in_range, value, zero).number, self._index(size)))
        self._in_range[symbol] = is_in_range
        return symbol

    def check_bounds(self, expr: sympy.Expr, size: sympy.Expr, lower: bool, upper: bool) -> None:
        """Of an index that Inductor has worked out. Where it is bad, the rest of the body touches no memory."""
        value, limit = (self.index_expr(number, torch.int64) for number in (expr, size))
        self._mask = self._both(self._mask, self._is_in_range(value, limit, raises=True))

    def _is_in_range(self, value: Value, limit: Value, raises: bool) -> Value:
        is_in_range = self.and_(self.ge(value, self.constant(0, torch.int64)), self.lt(value, limit))
        if raises:
            is_bad = self._both(self._mask, self.logical_not(is_in_range))
            self._value("check", torch.bool, is_bad, is_per_row=self._is_per_row)
        return is_in_range

    def load(self, name: str, index: sympy.Expr) -> Value:
        dtype, memory = V.graph.get_dtype(name), _memory(name)
        if memory in self._stored:  # Inductor joins a reader to a writer only where their indices agree
            return self.to_dtype(self._stored[memory], dtype)
        buffer: Any = V.graph.get_buffer(name)
        if buffer.get_device().type == "cpu":
            if buffer.get_size():
                memory = f"reinterpret_tensor({memory}, (), (), {V.graph.wrapper_code.codegen_python_sizevar(index)})"
            index = sympy.S.Zero
        _place(self.inputs, memory)
        return self._value("load", dtype, self._index(index), self._mask, detail=memory)

    def store(self, name: str, index: sympy.Expr, value: Value, mode: str | None = None) -> None:
        if mode is not None:
            raise NotImplementedError(f"a fused kernel has no store with {mode}")
        memory = _memory(name)
        self._stored[memory] = value
        if name not in self._local:
            checks = (
                self._in_range[symbol] for symbol in self._in_range if symbol in sympy.sympify(index).free_symbols
            )
            mask = functools.reduce(self._both, checks, self._mask)
            _place(self.outputs, memory)
            dtype, at = V.graph.get_dtype(name), self._index(index)
            self._value("store", dtype, at, value, mask, detail=memory, is_per_row=self._is_per_row)

    def store_reduction(self, name: str, index: sympy.Expr, value: Value) -> None:
        self._mask, self._is_per_row = None, True
        self.store(name, index, value)

    def reduction(self, dtype: torch.dtype, source: torch.dtype, kind: str, value: Value) -> Value | tuple[Value, ...]:
        state = self._value("reduce", dtype, value, detail=_REDUCTIONS[kind])
        if kind == "welford_reduce":
            return tuple(self._value("field", dtype, state, detail=name) for name in ("mean", "squares", "count"))
        return self._value("field", dtype, state, detail=_REDUCTIONS[kind])


def _memory(name: str) -> str:
    return V.graph.scheduler.mutation_real_name.get(name, name)


def _place(items: list[Any], item: Any) -> int:
    if item not in items:
        items.append(item)
    return items.index(item)
