"""Hopper's matrix units, fed straight from operands of any layout. It takes no workspace for planes."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any

import torch

from torch_ocl.gemm import precision
from torch_ocl.gemm.backends.tiled import Tile
from torch_ocl.gemm.backends.wgmma import WGMMA, Wgmma
from torch_ocl.gemm.loaders.matrix import Axis, Layout, Matrix
from torch_ocl.gemm.loaders.split import CHUNK
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder
from torch_ocl.plan.layout import ceil_div

DEPTH = 32  # of a step, whose elements must all fit in the loaders' registers
LOADERS = 128  # that share a step
_LINE_BYTES = 128
_RING_BYTES = 144 << 10  # the rest of local memory serves as cache, which holds the loads in flight


@dataclass(frozen=True)
class Share:
    """The elements of an operand's tile that each loader moves.

    Neighbouring loaders take neighbours on the inner axis, so that loads coalesce. A run is what a loader stages with
    one store: a vector as it was loaded, or eight single elements along the outer axis, which transposes the tile.
    """

    tile_rows: int
    along_rows: bool  # whether the rows are the inner axis, rather than k
    width: int  # elements in a load
    words: int  # registers that a load fills

    @classmethod
    def of(cls, operand: Matrix, tile_rows: int) -> Share:
        size = operand.tensor.dtype.itemsize
        for width in (16 // size, 4):
            if operand.allows_vectors(width):
                return cls(tile_rows, operand.along_rows, width, width * size // 4)
        # A warp loads 32 rows, or 8 k of each of 4 rows.
        return cls(tile_rows, _lines(operand.rows, 32, size) <= 4 * _lines(operand.columns, 8, size), 1, 1)

    @property
    def run(self) -> int:
        return CHUNK if self.width == 1 else self.width

    @property
    def is_staged_along_rows(self) -> bool:
        return self.along_rows == (self.width > 1)

    @property
    def across(self) -> int:
        """Loaders along the inner axis."""
        if self.width == 1:
            return 32 if self.along_rows else max(8, LOADERS * CHUNK // self.tile_rows)
        return min(16, self.tile_rows // self.width) if self.along_rows else DEPTH // self.width

    @property
    def inner(self) -> range:
        """From a loader's first element to the start of each load."""
        return range(0, self.tile_rows if self.along_rows else DEPTH, self.across * self.width)

    @property
    def outer(self) -> list[int]:
        loads = self.run // self.width
        firsts = range(0, DEPTH if self.along_rows else self.tile_rows, LOADERS // self.across * loads)
        return [first + load for first in firsts for load in range(loads)]

    @property
    def rows(self) -> list[int]:
        return list(self.inner) if self.along_rows else self.outer

    @property
    def ks(self) -> list[int]:
        return self.outer if self.along_rows else list(self.inner)

    @property
    def runs(self) -> list[tuple[int, int, int]]:
        """Each one's first load, by its inner and outer index, and its bytes from the first run in the stage.

        Runs are a multiple of eight lines apart, so they are all swizzled alike.
        """
        found = []
        for i, j in itertools.product(range(len(self.inner)), range(0, len(self.outer), self.run // self.width)):
            row, k = (self.inner[i], self.outer[j]) if self.along_rows else (self.outer[j], self.inner[i])
            found.append((i, j, 2 * (row * DEPTH + k * (64 if self.is_staged_along_rows else 1))))
        return found


class Gathering(Wgmma):
    name = "gathering"
    has_atomics = True
    group_size = 512

    def applies(self, p: Builder, dtype: torch.dtype) -> bool:
        """The plain back end's self-test proves the same instructions, and saves a build."""
        return p.device.work_group >= self.group_size and WGMMA.applies(p, dtype)

    def shapes(self, p: Builder, extent: Extent) -> list[tuple[int, int]]:
        """Loading bounds the speed, so only those that load least are worth a build."""
        # Beside promoted sums, the loaders lack the registers for the widest tile.
        shapes = [(128, 128), (128, 64), (64, 128)] + [(64, 256)] * (extent.planes == 1)
        loads = {(m, n): ceil_div(extent.m, m) * ceil_div(extent.n, n) * (m + n) for m, n in shapes}
        return [shape for shape in shapes if loads[shape] <= 1.1 * min(loads.values())]

    def tile(self, p: Builder, extent: Extent, m: int, n: int) -> Tile:
        multiplying = len(precision.passes(extent.planes)) * m * n * DEPTH / 1500
        loading = (m + n) * (1 + 2.2 * extent.planes)
        return Tile(m, n, DEPTH, max(multiplying, loading), 1000 + m * n / 4.2, 0)

    def layout(self, operand: Matrix, name: str, tile_rows: int) -> Layout:
        return replace(operand.layout(name, 1), along_rows=Share.of(operand, tile_rows).is_staged_along_rows)

    def stages(self, stage_size: int) -> int:
        return max(3, min(6, _RING_BYTES // stage_size))

    def constants(self, p: Builder, product: Product, tile: Tile) -> dict[str, Any]:
        shares = {"A_SHARE": Share.of(product.a, tile.m), "B_SHARE": Share.of(product.b, tile.n)}
        own = {"GATHERS": True, "SPLITS": product.a.tensor.dtype == torch.float32}
        own["TAKES_TURNS"] = False  # a whole tile's sums would leave the loaders too few registers
        return super().constants(p, product, tile) | shares | own


def _lines(dims: Axis, count: int, itemsize: int) -> int:
    """The cache lines that the first `count` positions of an axis touch."""
    moves = ([index * dim.stride for index in range(min(dim.size, count))] for dim in dims)
    offsets = [sum(steps) for steps in itertools.islice(itertools.product(*moves), count)]
    return len({(offset - min(offsets)) * itemsize // _LINE_BYTES for offset in offsets})
