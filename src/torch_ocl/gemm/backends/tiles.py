"""The portable GPU backend: tiles in local memory, and ordinary multiply-adds."""

import torch

from torch_ocl.gemm.backends.tiled import Tile, TiledBackend
from torch_ocl.gemm.product import Extent
from torch_ocl.plan import Builder

# For each tile: its depth, the share of the multiply-add rate that it reaches, and how many are resident.
_TILES = {
    (128, 128): (8, 0.52, 2),
    (128, 64): (16, 0.6, 2),
    (64, 128): (16, 0.56, 2),
    (64, 64): (16, 0.5, 4),
    (32, 32): (32, 0.2, 4),
}
_LANES = 128  # multiply-adds that a multiprocessor does in a cycle, at best


class Tiles(TiledBackend):
    name = "tiles"
    template = "gemm/backends/tiles.cl"
    group_size = 256
    load_width = 4
    has_atomics = True
    longest_sum = 4096

    def applies(self, p: Builder, dtype: torch.dtype) -> bool:
        return p.device.is_gpu and p.device.work_group >= self.group_size

    def shapes(self, p: Builder, extent: Extent) -> list[tuple[int, int]]:
        return list(_TILES) if extent.dtype.is_floating_point and extent.dtype.itemsize <= 4 else [(64, 64)]

    def tile(self, p: Builder, extent: Extent, m: int, n: int) -> Tile:
        depth, efficiency, resident = _TILES[m, n]
        depth = 8 if extent.dtype.itemsize == 8 else depth
        return Tile(m, n, depth, m * n * depth / _LANES / efficiency, 2000 + m * n / 8, 700, resident)
