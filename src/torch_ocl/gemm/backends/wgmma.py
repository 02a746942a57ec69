"""Hopper's backend: warp-group matrix instructions, fed by a warp group of their own."""

from typing import Any

from torch_ocl.gemm import precision
from torch_ocl.gemm.backends.tiled import Tile
from torch_ocl.gemm.backends.units import UnitBackend, stage_bytes
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder, Capabilities
from torch_ocl.targets.matrix_unit import MatrixUnit

_STAGING_BYTES = 8 * 8 * (64 + 8) * 4  # for each of 8 warps, as in store_sums.cl
_LOCAL_BYTES = (225 << 10) - _STAGING_BYTES
_MULTIPLY_ADDS = 1750  # that a multiprocessor sustains in a cycle, within the power limit
_LOAD_BYTES = 46  # likewise, from the second-level cache


class Wgmma(UnitBackend):
    name = "wgmma"
    template = "gemm/backends/wgmma.cl"
    group_size = 384
    is_persistent = True

    def runs_on(self, device: Capabilities, unit: MatrixUnit) -> bool:
        return device.matrix_units == "wgmma" and not device.emulates_units

    def shapes(self, p: Builder, extent: Extent) -> list[tuple[int, int]]:
        # Promoted sums need a second set of registers, which leaves no room for the largest tiles.
        return [(128, 128), (64, 256), (128, 64), (64, 128)] + [(128, 256), (128, 192)] * (extent.planes == 1)

    def tile(self, p: Builder, extent: Extent, m: int, n: int) -> Tile:
        k = 64 if extent.planes == 1 or stage_bytes(extent.planes, m, n, 64) * 3 <= _LOCAL_BYTES else 32
        multiplying = len(precision.passes(extent.planes)) * m * n * k / _MULTIPLY_ADDS
        is_narrow = m * n <= 64 * 128  # its instructions wait for local memory
        cycles = max(multiplying * (1.08 if is_narrow else 1), stage_bytes(extent.planes, m, n, k) / _LOAD_BYTES)
        return Tile(m, n, k, cycles, 600 if _takes_turns(extent.planes, m, n) else 1000 + m * n / 4.2, 0)

    def stages(self, stage_size: int) -> int:
        return min(8, _LOCAL_BYTES // stage_size)

    def constants(self, p: Builder, product: Product, tile: Tile) -> dict[str, Any]:
        stage_size = stage_bytes(product.planes, tile.m, tile.n, tile.k)
        stages = self.stages(stage_size)
        own = {"STAGES": stages, "LOCAL_BYTES": stages * stage_size + _STAGING_BYTES + 1024, "GATHERS": False}
        return super().constants(p, product, tile) | own | {"TAKES_TURNS": _takes_turns(product.planes, tile.m, tile.n)}


def _takes_turns(planes: int, m: int, n: int) -> bool:
    """Whether one warp group has the registers for a whole tile."""
    return planes == 1 and m == 128 and n <= 128


WGMMA = Wgmma()
