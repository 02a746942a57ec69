"""What Find needs of a kind of problem. Each element of its result is a sum of products of two operands."""

from __future__ import annotations

import dataclasses
import functools
import typing
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch

from torch_ocl.plan import Settings, Tensor
from torch_ocl.plan.layout import Shape
from torch_ocl.plan.settings import Precision
from torch_ocl.tuning.solver import Solver

Indices = Sequence[Any]  # an integer or a NumPy array for each dimension; together they broadcast


@dataclass(frozen=True)
class Scratch:
    """Operands to time a solver on. They lie in arguments 0, 1 and 2, and the result is dense."""

    left: Tensor
    right: Tensor
    result: Tensor
    operands: Any  # the same tensors, as Solver.plan takes them


class Tunable(ABC):
    """A frozen dataclass whose fields are integers, tuples of them, booleans, words or dtypes."""

    kind: ClassVar[str]
    delegates_to: ClassVar[tuple[str, ...]] = ()  # kinds of problem that its solvers pose in turn
    dtype: torch.dtype

    @property
    def key(self) -> str:
        """It leaves out fields at their defaults, so that a new field does not orphan stored records."""
        values = ((name, getattr(self, name), default) for name, default in _defaults(self.kind).items())
        return " ".join([self.kind, *(f"{name}={_text(value)}" for name, value, default in values if value != default)])

    @classmethod
    def parse(cls, key: str) -> Self:
        types = _types(cls.kind)
        try:
            fields = dict(word.split("=") for word in key.split()[1:])
            return cls(**{name: _value(text, types[name]) for name, text in fields.items()})
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"{key!r} is not a {cls.kind} problem") from None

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

    @abstractmethod
    def scratch(self) -> Scratch: ...

    @abstractmethod
    def terms(self, index: Shape) -> tuple[Indices, Indices]:
        """The elements of the left and right operands whose products add up to the result at `index`."""


KINDS: dict[str, tuple[type[Tunable], Sequence[Solver[Any]]]] = {}


def register(problem_type: type[Tunable], solvers: Sequence[Solver[Any]]) -> None:
    KINDS[problem_type.kind] = (problem_type, solvers)


def parse(key: str) -> tuple[Tunable, Sequence[Solver[Any]]]:
    kind = key.partition(" ")[0]
    if kind not in KINDS:
        raise ValueError(f"{key!r} is not a problem; one starts with {' or '.join(KINDS)}")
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
        if not isinstance(dtype := getattr(torch, text, None), torch.dtype):
            raise ValueError(text)
        return dtype
    if annotation in (int, bool):
        return annotation(int(text))
    if typing.get_origin(annotation) is tuple:
        return tuple(map(int, text.split("x"))) if text else ()
    if typing.get_origin(annotation) is typing.Literal:
        return {str(choice): choice for choice in typing.get_args(annotation)}[text]
    return text
