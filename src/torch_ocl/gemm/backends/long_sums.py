"""Matrix units for a small 16-bit result of long sums. Its small tiles fill the device without splitting k."""

import math
from dataclasses import replace
from typing import Any

import torch

from torch_ocl.gemm.backends.tiled import Tile
from torch_ocl.gemm.backends.units import UnitBackend, unit_of
from torch_ocl.gemm.loaders.matrix import Layout, Matrix
from torch_ocl.gemm.loaders.split import CHUNK
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder, Capabilities
from torch_ocl.targets.matrix_unit import MatrixUnit
from torch_ocl.tuning import trials


class LongSums(UnitBackend):
    name = "long_sums"
    template = "gemm/backends/long_sums.cl"
    group_size = 512

    def runs_on(self, device: Capabilities, unit: MatrixUnit) -> bool:
        """A lane must have the same k of both operands, and at most eight. Its tiles were fitted to measured units."""
        same_k = unit.a.lane_rank("column") == unit.b.lane_rank("column") and unit.a.run == unit.b.run > 1
        return same_k and unit.a.slots("column") <= 8 and not trials.are_needed(device)

    def applies(self, p: Builder, dtype: torch.dtype) -> bool:
        return dtype.itemsize == 2 and super().applies(p, dtype)

    def units_along_k(self, device: Capabilities) -> int:
        return self.group_size // unit_of(device).lanes

    def shapes(self, p: Builder, extent: Extent) -> list[tuple[int, int]]:
        return [(m, n) for m, n in ((16, 8), (16, 24), (32, 32), (64, 32)) if n % unit_of(p.device).n == 0]

    def tile(self, p: Builder, extent: Extent, m: int, n: int) -> Tile:
        k = self.group_size * (2 if m + n <= 40 else 1)
        return Tile(m, n, k, k * (m / 14 + n / 8), 3000, 1100)

    def layout(self, operand: Matrix, name: str, tile_rows: int) -> Layout:
        widths = (width for width in (8, 4, 2) if not operand.along_rows and operand.allows_vectors(width))
        return replace(operand.layout(name, 1), along_rows=False, width=next(widths, 1))

    def constants(self, p: Builder, product: Product, tile: Tile) -> dict[str, Any]:
        return super().constants(p, product, tile) | {"A_RUN": self._run(product.a), "B_RUN": self._run(product.b)}

    def _run(self, operand: Matrix) -> int:
        """The neighbours along k that differ only in the innermost dimension, and so are located together."""
        width = self.layout(operand, "", 0).width
        return width if width > 1 else math.gcd(operand.columns[-1].size, CHUNK)
