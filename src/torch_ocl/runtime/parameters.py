"""Lays out a launch's arguments: a buffer for each tensor, and one struct for all the rest."""

import struct
from dataclasses import dataclass, field
from typing import Any

import torch

from torch_ocl.plan import Divisor, Failure, Launch, Number, Philox, Scalar, View
from torch_ocl.plan.dtypes import CType, c_type, compute_dtype
from torch_ocl.runtime.native import core

# Leaves room to round an index up, or to add two, without overflow.
NARROW_INDEX_LIMIT = 1 << 30
_PRELUDE_TYPES = ("index", "divisor", "philox", "arguments")


@dataclass(frozen=True)
class Parameter:
    """What a template knows of an argument. It prints as its name."""

    name: str
    kind: str  # tensor, index, indices, divisor, divisors, number, philox, failure, or absent
    dtype: CType | None = None
    length: int = 0
    qualifier: str = ""  # "const " for a tensor that is only read

    def __str__(self) -> str:
        return self.name

    def __bool__(self) -> bool:
        return self.kind != "absent"


_failure_codes: dict[tuple[bool, str], int] = {}


@dataclass
class Packer:
    """Fields are naturally aligned, as kernel.cl declares them."""

    op: str
    is_wide: bool
    parameters: list[Parameter] = field(default_factory=list)
    bindings: list[Any] = field(default_factory=list)
    patches: list[Any] = field(default_factory=list)
    packed: bytearray = field(default_factory=bytearray)

    @classmethod
    def pack(cls, launch: Launch, op: str) -> "Packer":
        packer = cls(op, max(map(magnitude, launch.arguments.values()), default=0) >= NARROW_INDEX_LIMIT)
        for name, value in launch.arguments.items():
            packer.parameters.append(packer._add(name, value, name in launch.writes))
        packer._put("q", 0)  # so that the struct is never empty, and its size needs no rounding
        return packer

    def _add(self, name: str, value: Any, is_written: bool = False) -> Parameter:
        match value:
            case None:
                return Parameter(name, "absent")
            case View():
                assert name not in _PRELUDE_TYPES, f"the type {name}_t is the prelude's"
                memory = core.Memory.TEMPORARY if value.memory.is_temporary else core.Memory.ARGUMENT
                self._patch(core.Field.OFFSET, len(self.bindings), "q", value.byte_offset)
                self.bindings.append(core.Binding(memory, value.memory.slot, is_written))
                return Parameter(name, "tensor", c_type(value.dtype), qualifier="" if is_written else "const ")
            case int():
                self._put(self._index_code, value)
                return Parameter(name, "index")
            case Divisor():
                self._put_divisor(value.value)
                return Parameter(name, "divisor")
            case (Divisor(), *_):
                for divisor in value:
                    self._put_divisor(divisor.value)
                return Parameter(name, "divisors", length=len(value))
            case tuple() | list():
                self._put(self._index_code, *(value or [0]))
                return Parameter(name, "indices", length=len(value))
            case float() | Scalar():
                return self._add(name, Number(value, torch.float32))
            case Number():
                self._put_number(value.source, compute_dtype(value.dtype))
                return Parameter(name, "number", c_type(compute_dtype(value.dtype)))
            case Philox():
                self._patch(core.Field.PHILOX, value.counters, "Q", 0, 0)
                return Parameter(name, "philox")
            case Failure():
                self._put("q", _failure_code(value.is_index_error, f"{self.op}: {value.message}"))
                self._patch(core.Field.TICKET, 0, "q", 0, 0)
                self.bindings.append(core.Binding(core.Memory.FAILURE_FLAG, 0, True))
                return Parameter(name, "failure")
        raise TypeError(f"{name}={value!r} cannot be a kernel argument")

    @property
    def _index_code(self) -> str:
        return "q" if self.is_wide else "i"

    def _put(self, code: str, *values: float) -> int:
        self.packed += bytes(-len(self.packed) % struct.calcsize(code))
        position = len(self.packed)
        self.packed += struct.pack(f"={len(values)}{code}", *values)
        return position

    def _patch(self, kind: Any, source: int, code: str, *values: float) -> None:
        self.patches.append(core.Patch(kind, self._put(code, *values), source))

    def _put_number(self, source: Scalar | float, dtype: torch.dtype) -> None:
        kind, code = {
            torch.float32: (core.Field.FLOAT, "f"),
            torch.float64: (core.Field.DOUBLE, "d"),
            torch.bool: (core.Field.BOOL, "q"),
        }.get(dtype, (core.Field.LONG, "q"))
        if isinstance(source, Scalar) and source.is_imaginary:
            self._patch(
                core.Field.IMAGINARY_FLOAT if code == "f" else core.Field.IMAGINARY_DOUBLE, source.slot, code, 0
            )
        elif isinstance(source, Scalar):
            self._patch(kind, source.slot, code, 0)
        elif dtype.is_floating_point:
            self._put(code, torch.tensor(source, dtype=dtype, device="cpu").item())  # struct raises where this is inf
        else:
            self._put("Q", int(bool(source) if dtype == torch.bool else source) % (1 << 64))

    def _put_divisor(self, value: int) -> None:
        self._put(self._index_code, max(value, 1))
        self._put("I", *Divisor(value).multiplier_and_shift)


def magnitude(value: Any) -> int:
    match value:
        case View():
            return max(value.span, value.numel)
        case Divisor():
            return value.value
        case int():
            return abs(value)
        case tuple() | list():
            return max(map(magnitude, value), default=0)
    return 0


def _failure_code(*failure: Any) -> int:
    if failure not in _failure_codes:
        _failure_codes[failure] = core.add_failure(*failure)
    return _failure_codes[failure]
