"""The back end for any matrix unit, within 48 KB of local memory."""

from typing import Any

from torch_ocl.gemm import precision
from torch_ocl.gemm.backends.tiled import Tile
from torch_ocl.gemm.backends.units import LOCAL_BYTES, UnitBackend, stage_bytes, unit_of
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder, Capabilities


class Mma(UnitBackend):
    name = "mma"
    template = "gemm/backends/mma.cl"

    def work_items(self, device: Capabilities) -> int:
        """The smallest tile has work for 16 units."""
        return min(256, 16 * unit_of(device).lanes)

    def shapes(self, p: Builder, extent: Extent) -> list[tuple[int, int]]:
        shapes = ((128, 128), (128, 64), (64, 128), (64, 64))
        return [(m, n) for m, n in shapes if self._fits_registers(p.device, extent.planes, m, n)]

    def _fits_registers(self, device: Capabilities, planes: int, m: int, n: int) -> bool:
        """The units lie as in mma.cl. With several planes, each has one more row of blocks for partial sums."""
        unit, items = unit_of(device), self.work_items(device)
        units_down = 2 if items <= 8 * unit.lanes else 4
        down, across = m // units_down // 16, n * units_down * unit.lanes // items // 16
        in_flight = stage_bytes(planes, m, n, _depth(planes)) // 4 // items
        return unit.holds((down + (planes > 1)) * across, planes, planes * across, in_flight)

    def tile(self, p: Builder, extent: Extent, m: int, n: int) -> Tile:
        k = _depth(extent.planes)
        peak = p.device.matrix_rate
        multiply_adds = peak * (0.75 if m * n < 128**2 else 1) if extent.planes == 1 else peak * (1 if m < n else 0.8)
        cycles = len(precision.passes(extent.planes)) * m * n * k / multiply_adds
        return Tile(m, n, k, cycles, 2000 + m * n / 10, 400, resident=2)

    def constants(self, p: Builder, product: Product, tile: Tile) -> dict[str, Any]:
        most = 4 if unit_of(p.device).copies_in_background else 2
        stages = min(most, LOCAL_BYTES // stage_bytes(product.planes, tile.m, tile.n, tile.k))
        return super().constants(p, product, tile) | {"STAGES": stages}


def _depth(planes: int) -> int:
    return 32 if planes == 1 else 16
