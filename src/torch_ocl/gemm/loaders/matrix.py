"""A tensor seen as a batch of matrices: the one description that every back end's loader reads.

Each axis spans one or more of the tensor's dimensions. A dimension may also move a bounded coordinate, and an element
whose coordinates are out of bounds reads as zero. That is a convolution's window, padding included.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch_ocl.plan import Divisor, View
from torch_ocl.plan.layout import Shape


@dataclass(frozen=True)
class Dim:
    size: int
    stride: int
    coordinate: int | None = None
    step: int = 0  # of the coordinate


Axis = tuple[Dim, ...]  # outermost first


def axis(tensor: View, dims: Sequence[int]) -> Axis:
    return tuple(Dim(tensor.sizes[dim], tensor.strides[dim]) for dim in dims)


def extent(dims: Axis) -> int:
    return math.prod(dim.size for dim in dims)


@dataclass(frozen=True)
class Layout:
    """What a program fixes about a matrix. For each axis, the coordinate that each of its dimensions moves."""

    name: str
    batch: tuple[int | None, ...]
    rows: tuple[int | None, ...]
    columns: tuple[int | None, ...]
    coordinates: tuple[int, ...]
    along_rows: bool  # the axis on which neighbours are closest in memory
    width: int  # elements that one aligned access can move along it
    broadcast: Literal["rows", "columns"] | None = None  # an axis along which nothing changes, where that is used

    def __str__(self) -> str:
        return self.name

    @property
    def absent_arguments(self) -> list[str]:
        """Those that `Matrix.arguments` leaves out, since nothing reads them."""
        axes = {"batch": self.batch, "rows": self.rows, "columns": self.columns}
        absent = [f"{label}_sizes" for label, dims in axes.items() if len(dims) <= 1]
        absent += [f"{label}_steps" for label, dims in axes.items() if set(dims) <= {None}]
        return [f"{self.name}_{name}" for name in absent + ["origin", "bounds"] * (not self.coordinates)]


@dataclass(frozen=True)
class Matrix:
    tensor: View
    batch: Axis
    rows: Axis
    columns: Axis
    offset: int = 0
    origin: Shape = ()
    bounds: Shape = ()
    plane_stride: int = 0  # from one bf16 piece of a split operand to the next

    @classmethod
    @functools.lru_cache(maxsize=256)  # planning one product asks for each matrix several times
    def of(cls, tensor: View, plane_stride: int = 0) -> Matrix:
        """From a tensor of sizes (*batch, rows, columns)."""
        batch = axis(tensor, range(tensor.ndim - 2))
        return cls(tensor, batch, axis(tensor, [-2]), axis(tensor, [-1]), plane_stride=plane_stride).simplified()

    def transposed(self) -> Matrix:
        return replace(self, rows=self.columns, columns=self.rows)

    def simplified(self) -> Matrix:
        """Without the coordinates that stay in bounds, and with the fewest dimensions."""
        dims = (*self.rows, *self.columns)
        checked = set()
        for coordinate, (start, bound) in enumerate(zip(self.origin, self.bounds, strict=True)):
            moves = [(dim.size - 1) * dim.step for dim in dims if dim.coordinate == coordinate]
            if start + sum(min(move, 0) for move in moves) < 0 or start + sum(max(move, 0) for move in moves) >= bound:
                checked.add(coordinate)
        batch, rows, columns = (_joined(dims, checked) for dims in (self.batch, self.rows, self.columns))
        return replace(self, batch=batch, rows=rows, columns=columns)

    @property
    def along_rows(self) -> bool:
        def distance(dims: Axis) -> tuple[float, int]:
            return (abs(dims[-1].stride) or math.inf, -dims[-1].size) if dims else (math.inf, 0)

        return distance(self.rows) < distance(self.columns)

    def allows_vectors(self, width: int) -> bool:
        inner, outer = (self.rows, self.columns) if self.along_rows else (self.columns, self.rows)
        if not inner or inner[-1] != Dim(inner[-1].size, 1):
            return False
        steps = [inner[-1].size, self.offset, self.plane_stride]
        steps += [dim.stride for dim in (*self.batch, *outer, *inner[:-1])]
        is_aligned = self.tensor.alignment % (width * self.tensor.dtype.itemsize) == 0
        return is_aligned and all(step % width == 0 for step in steps)

    @property
    def is_bounded(self) -> bool:
        return any(dim.coordinate is not None for dim in (*self.rows, *self.columns))

    def layout(self, name: str, width: int) -> Layout:
        batch, rows, columns = (tuple(dim.coordinate for dim in dims) for dims in (self.batch, self.rows, self.columns))
        coordinates = tuple(sorted({moved for moved in (*rows, *columns) if moved is not None}))
        width = width if self.allows_vectors(width) else 1
        return Layout(name, batch, rows, columns, coordinates, self.along_rows, width)

    def broadcast_layout(self, name: str, width: int = 1) -> Layout:
        """Of what an epilogue reads. Only floats that lie along columns get the width."""
        layout = self.layout(name, width if self.tensor.dtype.is_floating_point and not self.along_rows else 1)
        if not any(dim.stride for dim in self.rows):
            return replace(layout, broadcast="rows")
        return layout if any(dim.stride for dim in self.columns) else replace(layout, broadcast="columns")

    def arguments(self, name: str) -> dict[str, Any]:
        """For matrix.cl."""
        arguments: dict[str, Any] = {name: self.tensor, f"{name}_offset": self.offset}
        for label, dims in (("batch", self.batch), ("rows", self.rows), ("columns", self.columns)):
            arguments[f"{name}_{label}"] = extent(dims)
            arguments[f"{name}_{label}_strides"] = tuple(dim.stride for dim in dims)
            if len(dims) > 1:
                arguments[f"{name}_{label}_sizes"] = tuple(Divisor(dim.size) for dim in dims[1:])
            if any(dim.coordinate is not None for dim in dims):
                arguments[f"{name}_{label}_steps"] = tuple(dim.step for dim in dims)
                arguments |= {f"{name}_origin": self.origin, f"{name}_bounds": self.bounds}
        return arguments


def _joined(dims: Axis, checked: set[int]) -> Axis:
    """At least one dimension remains, so that more shapes share a program."""
    joined: list[Dim] = []
    for dim in dims:
        if dim.coordinate in checked:
            joined.append(dim)
        elif joined and joined[-1] == Dim(joined[-1].size, dim.size * dim.stride):
            joined[-1] = Dim(joined[-1].size * dim.size, dim.stride)
        elif dim.size != 1:
            joined.append(Dim(dim.size, dim.stride))
    return tuple(joined) or (Dim(1, 0),)
