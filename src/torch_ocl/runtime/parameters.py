"""Lays out a launch's arguments: a buffer for each tensor, and one struct for all the rest."""

import functools
import math
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from torch_ocl.plan import Divisor, Failure, Launch, Number, Philox, Scalar, View
from torch_ocl.plan.dtypes import CType, c_type, compute_dtype
from torch_ocl.plan.layout import reach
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
_ARGUMENT, _TEMPORARY, _OFFSET = core.Memory.ARGUMENT, core.Memory.TEMPORARY, core.Field.OFFSET
_NUMBER_FIELDS = {
    torch.float32: (core.Field.FLOAT, "f"),
    torch.float64: (core.Field.DOUBLE, "d"),
    torch.bool: (core.Field.BOOL, "q"),
}
# The launches of a long list have the same parameters and patches, which are slow to make and to compare.
_parameter = functools.lru_cache(maxsize=4096)(Parameter)
_offset_patch = functools.lru_cache(maxsize=4096)(functools.partial(core.Patch, _OFFSET))


@functools.lru_cache(maxsize=4096)
def _tensor_parameter(name: str, dtype: torch.dtype, is_written: bool) -> Parameter:
    assert name not in _PRELUDE_TYPES, f"the type {name}_t is the prelude's"
    return Parameter(name, "tensor", c_type(dtype), qualifier="" if is_written else "const ")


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
        packer = cls(op, magnitude(launch.arguments.values()) >= NARROW_INDEX_LIMIT)
        for name, value in launch.arguments.items():
            packer.parameters.append(packer._add(name, value, name in launch.writes))
        packer._put("q", 0)  # so that the struct is never empty, and its size needs no rounding
        return packer

    def _add(self, name: str, value: Any, is_written: bool = False) -> Parameter:
        if isinstance(value, View):
            memory = _TEMPORARY if value.memory.is_temporary else _ARGUMENT
            self.patches.append(_offset_patch(self._put("q", value.byte_offset), len(self.bindings)))
            self.bindings.append(core.Binding(memory, value.memory.slot, is_written))
            return _tensor_parameter(name, value.dtype, is_written)
        match value:
            case None:
                return _parameter(name, "absent")
            case int():
                self._put(self._index_code, value)
                return _parameter(name, "index")
            case Divisor():
                self._put_divisor(value.value)
                return Parameter(name, "divisor")
            case (Divisor(), *_):
                for divisor in value:
                    self._put_divisor(divisor.value)
                return _parameter(name, "divisors", None, len(value))
            case tuple() | list():
                self._put(self._index_code, *(value or [0]))
                return _parameter(name, "indices", None, len(value))
            case float() | Scalar():
                return self._add(name, Number(value, torch.float32))
            case Number():
                self._put_number(value.source, compute_dtype(value.dtype))
                return _parameter(name, "number", c_type(compute_dtype(value.dtype)))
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
        alignment, pack = _format(code, len(values))
        position = len(self.packed)
        if padding := -position % alignment:
            self.packed += bytes(padding)
            position += padding
        self.packed += pack(*values)
        return position

    def _patch(self, kind: Any, source: int, code: str, *values: float) -> None:
        self.patches.append(core.Patch(kind, self._put(code, *values), source))

    def _put_number(self, source: Scalar | float, dtype: torch.dtype) -> None:
        kind, code = _NUMBER_FIELDS.get(dtype) or (core.Field.LONG, "q")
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


@functools.cache
def _format(code: str, count: int) -> tuple[int, Callable[..., bytes]]:
    return struct.calcsize(code), struct.Struct(f"={count}{code}").pack


def magnitude(values: Iterable[Any]) -> int:
    """The largest index that these arguments may need."""
    largest = 0
    for value in values:
        if isinstance(value, int):
            own = abs(value)
        elif isinstance(value, View):
            own = max(reach(value.sizes, value.strides)[1], math.prod(value.sizes))
        elif isinstance(value, (tuple, list)):
            own = magnitude(value)
        else:
            own = value.value if isinstance(value, Divisor) else 0
        if own > largest:
            largest = own
    return largest


def _failure_code(*failure: Any) -> int:
    if failure not in _failure_codes:
        _failure_codes[failure] = core.add_failure(*failure)
    return _failure_codes[failure]
