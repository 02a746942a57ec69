"""What Find needs of a kind of problem."""

from __future__ import annotations

import dataclasses
import functools
import math
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch

from torch_ocl.plan import Settings, View, table
from torch_ocl.plan.layout import Shape, round_up
from torch_ocl.plan.settings import Precision
from torch_ocl.tuning.solver import Solver

Indices = Sequence[Any]  # an integer or a NumPy array for each dimension; together they broadcast
Reader = Callable[[View, Indices], Any]  # a scratch input's values at those elements, in float64


@dataclass(frozen=True)
class Scratch:
    """Operands to time a solver on. Each lies in the argument of its place here, and the result is dense."""

    left: View
    right: View
    result: View
    operands: Any  # the same tensors, as Solver.plan takes them
    others: tuple[View, ...] = ()  # further inputs, and results that go unchecked

    @property
    def tensors(self) -> tuple[View, ...]:
        return self.left, self.right, self.result, *self.others


class Tunable(ABC):
    """A frozen dataclass whose fields are integers, tuples of them, booleans, words or dtypes."""

    kind: ClassVar[str]
    delegates_to: ClassVar[tuple[str, ...]] = ()  # kinds of problem that its solvers pose in turn
    has_workspace: ClassVar[bool] = True  # its solvers' temporaries count against the limit and free memory
    dtype: torch.dtype

    @property
    def key(self) -> str:
        """It leaves out fields at their defaults, so that a new field does not orphan stored records."""
        values = ((name, getattr(self, name), default) for name, default in _defaults(self.kind).items())
        return " ".join([self.kind, *(f"{name}={_text(value)}" for name, value, default in values if value != default)])

    @classmethod
    def parse(cls, key: str) -> Self:
        """Raises ValueError, with the cause."""
        types, values = _types(cls.kind), {}
        names = list(_defaults(cls.kind))
        for word in key.split()[1:]:
            name, _, text = word.partition("=")
            if name not in names:
                raise ValueError(f"{word!r:.60} is not NAME=VALUE, with a name among {', '.join(names)}")
            if name in values:
                raise ValueError(f"{name} is given twice")
            try:
                values[name] = _value(text, types[name])
            except (KeyError, ValueError):
                raise ValueError(f"{name} cannot be {text!r:.60}") from None
        required = (name for name, default in _defaults(cls.kind).items() if default is dataclasses.MISSING)
        if missing := [name for name in required if name not in values]:
            raise ValueError(f"it lacks {', '.join(missing)}")
        problem = cls(**values)
        problem.check()
        return problem

    def check(self) -> None:
        """Raises ValueError for a parsed problem that no op could pose. By default, whole numbers are sizes."""
        for name, value in vars(self).items():
            if type(value) is int and value < 1:
                raise ValueError(f"{name} is {value}; it must be at least 1")

    def rounded(self) -> Self:
        """With the sizes that may vary from call to call rounded by `round_size`. It stands for all that give it."""
        return self

    @abstractmethod
    def level(self, settings: Settings) -> Precision:
        """The precision level that it follows, were it in float32."""

    @property
    @abstractmethod
    def features(self) -> Sequence[float]:
        """Coordinates in which problems that favour the same solvers lie close. Doubling a size is about one unit."""

    @property
    @abstractmethod
    def depth(self) -> int:
        """The most products in one element of the result."""

    @property
    def magnitude(self) -> float:
        """Of a typical element of the result, from inputs that are uniform in [-1, 1)."""
        return math.sqrt(max(self.depth, 4)) / 3

    @abstractmethod
    def scratch(self) -> Scratch: ...

    @abstractmethod
    def exact(self, index: Shape, read: Reader) -> float:
        """An element of the scratch result."""


class SumOfProducts(Tunable):
    """Each element of its result is a sum of products of two operands."""

    def exact(self, index: Shape, read: Reader) -> float:
        scratch, (left, right) = self.scratch(), self.terms(index)
        return float((read(scratch.left, left) * read(scratch.right, right)).sum())

    @abstractmethod
    def terms(self, index: Shape) -> tuple[Indices, Indices]:
        """The elements of the left and right operands whose products add up to the result at `index`."""


def round_size(size: int) -> int:
    """Up, to one of four in each doubling. Small sizes decide which solvers apply, and stay."""
    return size if size <= 32 else round_up(size, 1 << (size - 1).bit_length() - 3)


KINDS: dict[str, tuple[type[Tunable], Sequence[Solver[Any]]]] = {}


def register(problem_type: type[Tunable], solvers: Sequence[Solver[Any]]) -> None:
    KINDS[problem_type.kind] = (problem_type, solvers)


@functools.cache
def load_kinds() -> None:
    """Users may name any kind or solver, also before the first op has imported it."""
    for load in table.loaders:
        load()


def parse(key: str) -> tuple[Tunable, Sequence[Solver[Any]]]:
    load_kinds()
    kind = next(iter(key.split()), "")
    if kind not in KINDS:
        raise ValueError(f"{key!r:.60} is not a problem; one starts with {' or '.join(KINDS)}")
    problem_type, solvers = KINDS[kind]
    return problem_type.parse(key), solvers


@functools.cache
def _defaults(kind: str) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(typing.cast(Any, KINDS[kind][0]))}


@functools.cache
def _types(kind: str) -> dict[str, Any]:
    return typing.get_type_hints(KINDS[kind][0])


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return str(int(value) if isinstance(value, bool) else value).removeprefix("torch.")


def _value(text: str, annotation: Any) -> Any:
    if annotation is torch.dtype:
        if not isinstance(dtype := vars(torch).get(text.removeprefix("torch.")), torch.dtype):
            raise ValueError(text)
        return dtype
    if annotation is bool:
        return {"0": False, "1": True, "false": False, "true": True}[text]
    if annotation is int:
        return _integer(text)
    if typing.get_origin(annotation) is tuple:
        return tuple(map(_integer, text.split("x"))) if text else ()
    if typing.get_origin(annotation) is typing.Literal:
        return {str(choice): choice for choice in typing.get_args(annotation)}[text]
    return text


def _integer(text: str) -> int:
    if abs(value := int(text)) >= 2**63:
        raise ValueError(text)
    return value
