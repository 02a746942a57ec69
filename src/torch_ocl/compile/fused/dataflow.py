"""A fused kernel's values as a graph, for known sizes. Indices are affine wherever they can be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.kernels.reduction.reducers import Reducer
from torch_ocl.plan.layout import dense_strides

Bounds = tuple[int, int]  # the least and the greatest value
WHOLE_VECTORS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """Besides the program's kinds there are `affine`, `nonnegative`, `apply` and `draws`."""

    kind: str
    dtype: torch.dtype | None  # None for an index, and for what is no number
    operands: tuple[Node, ...]
    detail: Any
    bounds: Bounds  # of an index
    number: int  # greater than its operands'
    dims: frozenset[int]  # along which it changes
    stage: int  # reductions that it waits for, one after another

    @property
    def terms(self) -> list[tuple[Node, int]]:
        return list(zip(self.operands, self.detail[0], strict=True))

    @property
    def offset(self) -> int:
        return self.detail[1]

    def stride(self, dim: int) -> int:
        return sum(factor for atom, factor in self.terms if atom.kind == "coordinate" and atom.detail == dim)


@dataclass(frozen=True)
class Fold:
    """The detail of a `reduce`."""

    reducer: Reducer
    compute: torch.dtype
    inputs: tuple[str, ...]


class MustSplit(Exception):
    """A division would vanish if `dim` were two dimensions, the inner of size `factor`."""

    def __init__(self, dim: int, factor: int) -> None:
        self.dim, self.factor = dim, factor


class Graph:
    """Makes each distinct node once."""

    def __init__(self, kept: Sequence[int], reduced: Sequence[int]) -> None:
        self.sizes = [*kept, *reduced]
        self.kept = tuple(range(len(kept)))
        self.reduced = tuple(range(len(kept), len(self.sizes)))
        self._nodes: dict[Hashable, Node] = {}

    def node(
        self, kind: str, dtype: torch.dtype | None, *operands: Node, detail: Any = None, bounds: Bounds = (0, 0)
    ) -> Node:
        key = kind, dtype, operands, repr(detail) if kind == "constant" else detail, bounds  # -0.0 is not 0.0
        if key not in self._nodes:
            dims = frozenset[int]().union(*(operand.dims for operand in operands))
            dims = {"coordinate": frozenset([detail]), "reduce": frozenset(self.kept)}.get(kind, dims)
            stage = max((operand.stage for operand in operands), default=0) + (kind == "reduce")
            self._nodes[key] = Node(kind, dtype, operands, detail, bounds, len(self._nodes), dims, stage)
        return self._nodes[key]

    def add_dimension(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def integer(self, value: int) -> Node:
        return self.affine([], value)

    def flat(self, dims: Sequence[int]) -> Node:
        """The row-major index along `dims`."""
        atoms = [self.node("coordinate", None, detail=dim, bounds=(0, self.sizes[dim] - 1)) for dim in dims]
        return self.affine(zip(atoms, dense_strides([self.sizes[dim] for dim in dims]), strict=True))

    def affine(self, terms: Iterable[tuple[Node, int]], offset: int = 0) -> Node:
        factors: dict[Node, int] = defaultdict(int)
        for index, factor in terms:
            offset += factor * index.offset if index.kind == "affine" else 0
            for atom, inner in index.terms if index.kind == "affine" else [(index, 1)]:
                factors[atom] += factor * inner
        atoms = sorted((atom for atom in factors if factors[atom]), key=lambda atom: atom.number)
        reaches = [sorted(factors[atom] * bound for bound in atom.bounds) for atom in atoms]
        bounds = offset + sum(low for low, _ in reaches), offset + sum(high for _, high in reaches)
        return self.node("affine", None, *atoms, detail=(tuple(factors[atom] for atom in atoms), offset), bounds=bounds)

    def quotient(self, index: Node, divisor: int, always_splits: bool = False) -> Node:
        """Rounds down. Unless it `always_splits`, an innermost dimension keeps its whole vectors."""
        divisor = max(divisor, 1)
        whole = [(atom, factor // divisor) for atom, factor in index.terms if factor % divisor == 0]
        rest = self.affine([term for term in index.terms if term[1] % divisor], index.offset)
        low, high = (bound // divisor for bound in rest.bounds)
        if low == high:
            return self.affine(whole, low)
        for atom, factor in rest.terms:
            if atom.kind == "coordinate" and factor > 0 and divisor % factor == 0:
                inner, size = divisor // factor, self.sizes[atom.detail]
                is_innermost = atom.detail in (*self.kept[-1:], *self.reduced[-1:])
                is_harmless = always_splits or not is_innermost or inner % WHOLE_VECTORS == 0
                if inner < size and size % inner == 0 and is_harmless:
                    raise MustSplit(atom.detail, inner)
        dividend = self.affine([(rest, 1)], -low * divisor)  # the kernel divides no negative number
        return self.affine(
            [*whole, (self.node("quotient", None, dividend, detail=divisor, bounds=(0, high - low)), 1)], low
        )

    def remainder(self, index: Node, divisor: int, always_splits: bool = False) -> Node:
        return self.affine([(index, 1), (self.quotient(index, divisor, always_splits), -divisor)])

    def substitute(self, roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
        new = dict(replacements)
        for old in needed(roots, stop=replacements.__contains__):
            if old not in new:
                operands = (new[operand] for operand in old.operands)
                new[old] = self.node(old.kind, old.dtype, *operands, detail=old.detail, bounds=old.bounds)
        return [new[root] for root in roots]


def needed(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The roots and all that they are computed from, operands first. It does not look behind a node at `stop`."""
    seen, pending = set(), list(roots)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += () if stop(node) else node.operands
    return sorted(seen, key=lambda node: node.number)
