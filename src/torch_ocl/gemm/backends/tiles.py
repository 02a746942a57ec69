"""The portable GPU backend: tiles in local memory, and ordinary multiply-adds."""

from typing import Any, NamedTuple

import torch

from torch_ocl import targets
from torch_ocl.gemm.backends.tiled import Tile, TiledBackend
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder, Capabilities
from torch_ocl.plan.capabilities import FITTED_LANES


class _Share(NamedTuple):
    """What follows from the rows and columns of sums that a work-item keeps, in a group of 16 x 16."""

    depth: int
    efficiency: float  # the share of the multiply-add rate that it reaches
    resident: int
    registers: int
    reads_ahead: bool = False  # it keeps the operands of two k in registers


_SHARES = {
    (8, 8): _Share(8, 0.52, 2, 128),
    (8, 4): _Share(16, 0.6, 2, 112),
    (4, 8): _Share(16, 0.56, 2, 112),
    (4, 4): _Share(16, 0.5, 4, 64),
    (2, 2): _Share(32, 0.2, 4, 0),
}
_ROOMY_SHARES = _SHARES | {(8, 8): _Share(8, 0.68, 2, 128, reads_ahead=True)}  # where more registers can be had
_DOUBLE_SHARES = {
    (8, 8): _Share(8, 0.68, 1, 200),
    (4, 8): _Share(8, 0.62, 2, 128),
    (4, 4): _Share(8, 0.47, 3, 0),
}


class Tiles(TiledBackend):
    name = "tiles"
    template = "gemm/backends/tiles.cl"
    load_width = 4
    has_atomics = True
    longest_sum = 4096

    def work_items(self, device: Capabilities) -> int:
        return _side(device) ** 2

    def applies(self, p: Builder, dtype: torch.dtype) -> bool:
        return p.device.is_gpu and p.device.work_group >= self.work_items(p.device)

    def shapes(self, p: Builder, extent: Extent) -> list[tuple[int, int]]:
        shares = [sums for sums, share in _shares(p.device, extent).items() if share.registers <= p.device.registers]
        return [(rows * _side(p.device), columns * _side(p.device)) for rows, columns in shares]

    def tile(self, p: Builder, extent: Extent, m: int, n: int) -> Tile:
        """A smaller group takes a shallower step, so that each work-item loads as much."""
        side = _side(p.device)
        share = _shares(p.device, extent)[m // side, n // side]
        # The next step's operands and their places wait in registers.
        is_large = m != n or ((extent.has_whole_addend or extent.is_unaligned) and share.registers > 0)
        is_tight = extent.dtype.itemsize == 8 or (is_large and p.device.registers < Capabilities.registers)
        depth = (8 if is_tight else share.depth) * side // 16
        if extent.is_gathered and p.device.most_registers <= 64:
            depth = max(depth // 4, self.load_width)
        resident = share.resident * 256 // side**2
        return Tile(m, n, depth, m * n * depth / FITTED_LANES / share.efficiency, 2000 + m * n / 8, 700, resident)

    def constants(self, p: Builder, product: Product, tile: Tile) -> dict[str, Any]:
        side, extent = _side(p.device), product.extent
        share = _shares(p.device, extent)[tile.m // side, tile.n // side]
        return {"SIDE": side, "USES_UNITS": _uses_units(p.device, extent.dtype), "READS_AHEAD": share.reads_ahead}


def _shares(device: Capabilities, extent: Extent) -> dict[tuple[int, int], _Share]:
    if _uses_units(device, extent.dtype):
        return _DOUBLE_SHARES
    if not extent.dtype.is_floating_point or extent.dtype.itemsize > 4:
        return {(4, 4): _SHARES[4, 4]}
    return _ROOMY_SHARES if device.most_registers > Capabilities.most_registers else _SHARES


def _uses_units(device: Capabilities, dtype: torch.dtype) -> bool:
    unit = targets.matrix_unit(device)
    return dtype == torch.float64 and bool(unit and unit.doubles_header) and _side(device) == 16


def _side(device: Capabilities) -> int:
    return 16 if device.work_group >= 256 else 8
