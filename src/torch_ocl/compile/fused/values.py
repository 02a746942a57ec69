"""Prints the statements that compute nodes, each at most once in a scope.

A GPU computes lane by lane, and only its loads and stores are vectors. A CPU computes in vectors of floats, where a
bool is 0 or 1, and takes other types lane by lane.
"""

import math
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from torch_ocl.compile.fused.dataflow import Node, needed
from torch_ocl.compile.fused.formulas import Function
from torch_ocl.compile.fused.lanes import DRAWS, analyse
from torch_ocl.compile.fused.schedule import Loops
from torch_ocl.plan import Capabilities, Declined, Divisor, Failure, Number
from torch_ocl.plan.dtypes import c_type, compute_dtype

ALL = -1  # in place of a lane: the whole vector, on a CPU
_INDICES = ("affine", "coordinate", "quotient", "indirect", "split")
_FIXED_ARGUMENT_BYTES = 256  # sizes, the schedule and the failure flag


class Values:
    def __init__(self, device: Capabilities, nodes: Sequence[Node], loops: Loops) -> None:
        self.device, self.loops, self.width = device, loops, loops.width
        self.lanes = analyse(nodes, loops)
        self.lines: list[str] = []
        self.arguments: dict[str, Any] = {}
        self.writes: list[str] = []
        self.functions: dict[tuple[Function, int], str] = {}  # by the lanes of T
        self._names: ChainMap[Hashable, str] = ChainMap()
        self._argument_names: dict[Hashable, str] = {}
        self._count = 0
        self._looped = loops.looped_dims
        self._axes = {axis.dims[-1]: f"fixed{place}" for place, axis in enumerate(loops.fixed)}
        self._axes |= {axis.dims[-1]: f"looped{place}" for place, axis in enumerate(loops.looped)}
        tensors = {node.detail for node in nodes if node.kind in ("load", "store")}
        needs = sum(node.kind in ("number", "quotient") for node in nodes)
        self._spare_arguments = (device.argument_bytes - _FIXED_ARGUMENT_BYTES) // 8 - 2 * (len(tensors) + needs)
        if self._spare_arguments < 0:
            raise Declined("its arguments are more than this device takes")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed inside is forgotten afterwards."""
        self._names = self._names.new_child()
        yield
        self._names = self._names.parents

    def take_lines(self) -> str:
        text, self.lines = "\n".join(self.lines), []
        return text

    def define(self, node: Node, lane: int, code: str) -> None:
        self._names[self._key(node, 0, lane)] = code

    def compute(self, roots: Sequence[Node], step: int = 0) -> None:
        nodes = needed(roots, stop=lambda node: node.kind == "field")
        nodes = [node for node in nodes if node.kind not in (*_INDICES, "store", "check", "reduce")]
        if self.device.is_gpu:
            for lane in range(self.width):
                for node in nodes:
                    self.name(node, step, lane)
            return
        for node in nodes:
            for lane in [ALL] if self._is_vector(node) else range(self.width):
                self.name(node, step, lane)

    def fetch(self, load: Node, step: int) -> None:
        """Starts a load, and leaves its bits packed."""
        self.compute(load.operands, step)
        for lane in range(0, self.width, max(self._piece(load), self.lanes[load].same)):
            self._bits(load, step, lane)

    def name(self, node: Node, step: int, lane: int) -> str:
        key = self._key(node, step, lane)
        if key not in self._names:
            self._names[key] = self._vector(node, step) if lane == ALL else self._scalar(node, step, key[2])
        return self._names[key]

    def sink(self, node: Node, step: int, guard: str) -> None:
        if node.kind == "check":
            bad = dict.fromkeys(self.name(node.operands[0], step, lane) for lane in range(self.width))
            self.arguments["bad_index"] = Failure("index out of range")
            self._guarded("RAISE(bad_index);", guard, f"({' | '.join(bad)})")
            return
        index, value, *mask = node.operands
        tensor, piece = self._argument("tensor", node.detail, node.detail), self._piece(node)
        self.writes.append(tensor)
        for lane in range(0, self.width, max(piece, self.lanes[node].same)):
            if piece == 1:
                stored = self.name(value, step, lane)
            elif self.device.is_gpu:
                parts = ", ".join(self.name(value, step, lane + within) for within in range(piece))
                stored = f"((VECTOR({tensor}_t, {piece}))({parts}))"
            else:
                stored = f"CONVERT({tensor}_t, {piece})({self.name(value, step, ALL)})"
            statement = f"STOREN({piece}, {tensor}, {self.name(index, step, lane)}, {stored});"
            self._guarded(statement, guard, *(self.name(condition, step, lane) for condition in mask))

    def _guarded(self, statement: str, *conditions: str) -> None:
        condition = " && ".join(filter(None, conditions))
        self.lines.append(f"if ({condition}) {statement}" if condition else statement)

    def _key(self, node: Node, step: int, lane: int) -> tuple[Node, int, int]:
        first = lane if lane == ALL else lane - lane % self.lanes[node].same
        return node, step if node.dims & self._looped else 0, first

    def _let(self, type: str, code: str) -> str:
        self._count += 1
        self.lines.append(f"const {type} v{self._count} = {code};")
        return f"v{self._count}"

    def _argument(self, kind: str, key: Hashable, value: Any) -> str:
        if (kind, key) not in self._argument_names:
            name = self._argument_names[kind, key] = f"{kind}{len(self._argument_names)}"
            self.arguments[name] = value
        return self._argument_names[kind, key]

    def _optional_argument(self, kind: str, key: Hashable, value: Any, literal: str) -> str:
        """Strides and constants are arguments while there is room, so that other shapes share the program."""
        if (kind, key) not in self._argument_names:
            if self._spare_arguments <= 0:
                return literal
            self._spare_arguments -= 1
        return self._argument(kind, key, value)

    def _piece(self, access: Node) -> int:
        """The elements that one instruction moves."""
        index, dtype = self.lanes[access.operands[0]], access.detail.dtype
        masks = access.operands[1 if access.kind == "load" else 2 :]
        piece = min(self.width, index.consecutive, *(self.lanes[mask].same for mask in masks))
        if self.device.is_gpu:
            return math.gcd(piece, index.alignment, max(access.detail.alignment // dtype.itemsize, 1))
        return piece if piece == self.width and _fits_floats(dtype) else 1

    def _bits(self, load: Node, step: int, lane: int) -> str:
        piece = self._piece(load)
        _, step, lane = self._key(load, step, lane - lane % piece)
        key = "bits", load, step, lane
        if key not in self._names:
            tensor = self._argument("tensor", load.detail, load.detail)
            index, *mask = (self.name(operand, step, lane) for operand in load.operands)
            type, code = f"PACKED({piece}, {tensor})", f"LOAD_PACKED({piece}, {tensor}, {index})"
            self._names[key] = self._let(type, f"{mask[0]} ? {code} : ({type})(0)" if mask else code)
        return self._names[key]

    def _unpacked(self, load: Node, step: int, lane: int) -> str:
        tensor = self._argument("tensor", load.detail, load.detail)
        return f"UNPACK({self._piece(load)}, {tensor})({self._bits(load, step, lane)})"

    def _is_vector(self, node: Node) -> bool:
        if self.device.is_gpu or self.width == 1 or self.lanes[node].same > 1:
            return False
        match node.kind:
            case "load":
                return self._piece(node) > 1
            case "cast":
                return _fits_floats(node.dtype) and _fits_floats(node.operands[0].dtype)
            case "apply":
                return node.detail.takes_vectors
            case "field":
                return self._key(node, 0, ALL) in self._names
        return False

    def _vector(self, node: Node, step: int) -> str:
        type = f"float{self.width}"
        if not self._is_vector(node):
            lanes = range(1 if self.lanes[node].same == self.width else self.width)
            return self._let(type, f"({type})({', '.join(f'(float){self.name(node, step, lane)}' for lane in lanes)})")
        if node.kind == "load":
            return self._let(type, f"convert_{type}({self._unpacked(node, step, 0)})")
        operands = [self.name(operand, step, ALL) for operand in node.operands]
        if node.kind == "apply":
            return self._let(type, self._call(node.detail, self.width, operands))
        if node.dtype == torch.bool:
            return self._let(type, f"{operands[0]} != 0 ? ({type})(1) : ({type})(0)")
        return self._let(type, _rounded(operands[0], node.dtype, self.width))

    def _scalar(self, node: Node, step: int, lane: int) -> str:
        if node.kind in _INDICES:
            return self._index(node, step, lane)
        if node.kind == "draws":
            seed, offset, index, threshold = (self.name(operand, step, lane) for operand in node.operands)
            return self._let("int4", f"draw_trials({seed}, {offset}, {index} / {DRAWS}, {threshold})")
        assert node.dtype
        type = c_type(node.dtype).value
        if self._is_vector(node):
            return f"(({type}){self.name(node, step, ALL)}.s{lane})"
        if node.kind == "constant":
            return self._constant(node.detail, node.dtype)
        if node.kind == "number":
            return self._argument("number", node, Number(node.detail, node.dtype))
        if node.kind == "load":
            piece = self._piece(node)
            return self._let(type, self._unpacked(node, step, lane) + (f".s{lane % piece}" if piece > 1 else ""))
        if node.kind == "trial":
            draws, element = self.name(node.operands[0], step, lane), self.lanes[node.operands[1]]
            if min(self.width, element.consecutive, element.alignment) >= DRAWS:
                return self._let(type, f"{draws}.s{lane % DRAWS}")
            return self._let(type, f"trial_of({draws}, {self.name(node.operands[1], step, lane)})")
        operands = [self.name(operand, step, lane) for operand in node.operands]
        match node.kind:
            case "apply":
                return self._let(type, self._call(node.detail, 1, operands))
            case "nonnegative":
                return self._let(type, f"{operands[0]} >= 0")
        return self._let(type, cast_code(operands[0], node.operands[0].dtype or torch.int64, node.dtype))

    def _index(self, node: Node, step: int, lane: int) -> str:
        match node.kind:
            case "split":
                return "split"
            case "coordinate":
                name = self._axes[node.detail] + (f"_{step}" if node.detail in self._looped else "")
                return f"({name} + {lane})" if lane else name
            case "indirect":
                return self._let("index_t", self.name(node.operands[0], step, lane))
            case "quotient":
                divisor = self._argument("divisor", node, Divisor(node.detail))
                return self._let("index_t", f"DIVIDE({self.name(node.operands[0], step, lane)}, {divisor})")
        parts = []
        for atom, factor in node.terms:
            if atom.kind != "coordinate" or atom.detail in self._axes:
                stride = self._optional_argument("stride", (atom, factor), factor, str(factor)) if factor != 1 else ""
                parts.append(self.name(atom, step, lane) + (stride and f" * {stride}"))
        if node.offset:
            parts.append(self._optional_argument("offset", node, node.offset, str(node.offset)))
        return self._let("index_t", " + ".join(parts) or "0")

    def _constant(self, number: float, dtype: torch.dtype) -> str:
        type = c_type(dtype).value
        if not dtype.is_floating_point:
            literal = f"(({type}){int(number) % (1 << 64)}UL)"
        elif math.isfinite(number):
            literal = f"({float(number).hex()}{'f' * (type == 'float')})"
        else:
            return f"(({type}){'NAN' if math.isnan(number) else 'INFINITY' if number > 0 else '-INFINITY'})"
        if number in (0, 1, -1, 0.5):
            return literal
        return self._optional_argument("constant", (number, type), Number(number, dtype), literal)

    def _call(self, function: Function, lanes: int, operands: Sequence[str]) -> str:
        name = self.functions.setdefault((function, lanes), f"op{len(self.functions)}")
        return f"{name}_{c_type(function.compute).name}_{lanes}({', '.join(operands)})"


def _fits_floats(dtype: torch.dtype | None) -> bool:
    return dtype is not None and compute_dtype(dtype) in (torch.float32, torch.bool)


def _rounded(code: str, dtype: torch.dtype | None, lanes: int) -> str:
    if dtype not in (torch.float16, torch.bfloat16):
        return code
    return f"decode_{c_type(dtype).name}_{lanes}(encode_{c_type(dtype).name}_{lanes}({code}))"


def cast_code(code: str, source: torch.dtype, target: torch.dtype) -> str:
    """As PyTorch casts: to bool by comparing, and from floats to narrow or unsigned integers through a wide one."""
    if target == torch.bool:
        return f"{code} != 0"
    is_widened = source.is_floating_point and c_type(target).value in ("char", "uchar", "short", "ushort", "uint")
    return _rounded(f"({c_type(target).value}){'(long)' * is_widened}{code}", target, 1)
