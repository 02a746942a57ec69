"""The op table. An entry under an op's functional name serves its in-place and out= forms too."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Planner:
    function: Callable[..., Any]
    host_scalars: bool = False
    casts_output: bool = False
    writes_expanded: bool = False
    takes_overlaps: bool = False


@dataclass(frozen=True)
class Routine:
    function: Callable[..., Any]


KERNELS: dict[str, Planner | Routine] = {}
COMPLEX_PLANNERS: dict[str, Callable[..., Any]] = {}
COMPOUNDS: dict[str, Routine] = {}
SPARSE: dict[str, Routine] = {}  # for calls with a sparse tensor
loaders: list[Callable[[], None]] = []  # they import the planners, for a lower layer that needs them all
on_registration: list[Callable[[], None]] = []  # whoever keeps routes must forget them


def planner(
    *ops: str,
    host_scalars: bool = False,
    casts_output: bool = False,
    writes_expanded: bool = False,
    takes_overlaps: bool = False,
) -> Callable[[Function], Function]:
    """Registers `function(builder, *specs, **keyword_specs)` for ops such as "add.Tensor" or "torchvision::nms".

    host_scalars: a 0-dim CPU tensor may arrive as a Scalar. Otherwise it is uploaded first.
    casts_output: the destination may have any dtype that the result can be safely cast to.
    writes_expanded: the destination may have elements that share memory.
    takes_overlaps: the caller vouches for the written tensors in its lists, whose spans may overlap.
    """
    options = host_scalars, casts_output, writes_expanded, takes_overlaps
    return _registrar(KERNELS, ops, lambda function: Planner(function, *options))


def complex_planner(*ops: str) -> Callable[[Function], Function]:
    """Registers the function that replaces an op's planner in calls with a complex argument, `dtype` included."""
    return _registrar(COMPLEX_PLANNERS, ops, lambda function: function)


def routine(*ops: str) -> Callable[[Function], Function]:
    """Registers, under KERNEL, a function of real tensors that runs several plans: its output size depends on data."""
    return _registrar(KERNELS, ops, Routine)


def decomposition(*ops: str) -> Callable[[Function], Function]:
    """Registers, under COMPOUND, a function of real tensors that is written in other ops."""
    return _registrar(COMPOUNDS, ops, Routine)


def sparse_routine(*ops: str) -> Callable[[Function], Function]:
    """Registers, under KERNEL, a function of real tensors for the calls of an op that have a sparse argument."""
    return _registrar(SPARSE, ops, Routine)


def _registrar(
    table: dict[str, Any], ops: tuple[str, ...], entry: Callable[..., Any]
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for op in ops:
            name = op if "::" in op else f"aten::{op}"
            assert name not in table, f"{name} is registered twice"
            table[name] = entry(function)
        for listener in on_registration:
            listener()
        return function

    return register
