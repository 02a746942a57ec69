"""What the GPU back ends share: a grid of tiles, split along k when there are too few, and launched in short runs."""

import enum
import functools
import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import torch

from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS, Backend, memory_seconds
from torch_ocl.gemm.epilogue import Epilogue
from torch_ocl.gemm.loaders.matrix import Layout, Matrix
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder, Capabilities, Divisor, Kernel, View
from torch_ocl.plan.layout import ceil_div
from torch_ocl.tuning.solver import Config

_SPLITS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128, 192, 256, 384, 512)


class SplitK(enum.IntEnum):
    NONE = 0
    IN_WORKSPACE = 1
    ATOMIC = 2  # needs no workspace, but adds in no fixed order


@dataclass(frozen=True)
class Tile:
    m: int
    n: int
    k: int
    step_cycles: float  # a multiprocessor's time for one step along k, when it is kept busy
    fixed_cycles: float  # to start the tile and to store it
    latency_cycles: float  # the least that a step can take
    resident: int = 1  # tiles that a multiprocessor works on at once


class TiledBackend(Backend):
    template: str
    group_size: int
    load_width: int
    has_atomics = False
    longest_sum: int | None = None  # fp32 terms that one launch may add in a row
    is_persistent = False  # one work-group for each multiprocessor, which loops over the tiles

    @abstractmethod
    def shapes(self, p: Builder, extent: Extent) -> list[tuple[int, int]]: ...

    @abstractmethod
    def tile(self, p: Builder, extent: Extent, m: int, n: int) -> Tile: ...

    def work_items(self, device: Capabilities) -> int:
        return self.group_size

    def layout(self, operand: Matrix, name: str, tile_rows: int) -> Layout:
        return operand.layout(name, self.load_width)

    def constants(self, p: Builder, product: Product, tile: Tile) -> dict[str, Any]:
        return {}

    def fewest_splits(self, device: Capabilities, extent: Extent) -> int:
        """That keep the sum accurate, however fast one long sum would be."""
        return 1

    def configs(self, p: Builder, extent: Extent) -> list[Config]:
        whole = [SplitK.NONE] if self.fewest_splits(p.device, extent) == 1 else []
        in_parts = [SplitK.IN_WORKSPACE]
        if self.has_atomics and extent.dtype == torch.float32 and not p.settings.deterministic:
            in_parts.append(SplitK.ATOMIC)
        configs: list[Config] = []
        for m, n in self.shapes(p, extent):
            ways = whole + in_parts if self._splits(p.device, extent, self.tile(p, extent, m, n)) > 1 else whole
            configs += [{"tile_m": m, "tile_n": n, "split_k": int(way)} for way in ways]
        return configs

    def estimate(self, p: Builder, extent: Extent, config: Config) -> float:
        seconds = _seconds(p.device, extent, *self._choices(p, extent, config))
        return seconds * (1.5 if config["split_k"] == SplitK.ATOMIC else 1)

    def multiply(self, p: Builder, product: Product, config: Config) -> None:
        extent, epilogue = product.extent, product.epilogue
        tile, splits = self._choices(p, extent, config)
        if splits == 1:
            self._launch(p, product, tile, 1)
        elif config["split_k"] == SplitK.ATOMIC and not epilogue.statements:  # which need the whole sum
            _add_splits(p, replace(product, epilogue=replace(epilogue, alpha=None)), None)
            self._launch(p, replace(product, epilogue=Epilogue(alpha=epilogue.alpha)), tile, splits, is_atomic=True)
        else:
            sums = p.empty((extent.batch, splits, extent.m, extent.n), product.accumulator)
            self._launch(p, replace(product, out=Matrix.of(sums), epilogue=Epilogue()), tile, splits)
            _add_splits(p, product, sums)

    def _choices(self, p: Builder, extent: Extent, config: Config) -> tuple[Tile, int]:
        tile = self.tile(p, extent, config["tile_m"], config["tile_n"])
        return tile, self._splits(p.device, extent, tile) if config["split_k"] else 1

    def _splits(self, device: Capabilities, extent: Extent, tile: Tile) -> int:
        return _best_splits(device, extent, tile, self.fewest_splits(device, extent))

    def _launch(self, p: Builder, product: Product, tile: Tile, splits: int, is_atomic: bool = False) -> None:
        """A long sum goes in stretches that each add to the result, which bounds its rounding error."""
        extent = product.extent
        steps = max(1, ceil_div(ceil_div(extent.k, tile.k), splits))
        length = steps
        if self.longest_sum and product.a.tensor.dtype == torch.float32:
            length = ceil_div(steps, ceil_div(steps * tile.k, self.longest_sum))
        for start in range(0, steps, length):
            part = product if is_atomic else product.part(start == 0, start + length >= steps)
            self._launch_stretch(p, part, tile, splits, is_atomic, range(start, min(start + length, steps)))

    def _launch_stretch(
        self, p: Builder, product: Product, tile: Tile, splits: int, is_atomic: bool, stretch: range
    ) -> None:
        extent = replace(product.extent, batch=math.prod(dim.size for dim in product.a.batch))
        layouts = self.layout(product.a, "a", tile.m), self.layout(product.b, "b", tile.n)
        constants, arguments = product.for_kernel(*layouts, 1 if is_atomic else 4, is_atomic)
        arguments |= {"a_plane_stride": product.a.plane_stride, "b_plane_stride": product.b.plane_stride}
        kernel = Kernel(
            self.template, TILE_M=tile.m, TILE_N=tile.n, TILE_K=tile.k, **constants, **self.constants(p, product, tile)
        )
        tiles_m, tiles_n, steps = ceil_div(extent.m, tile.m), ceil_div(extent.n, tile.n), ceil_div(extent.k, tile.k)
        arguments |= {"tiles_m": tiles_m, "tiles_n": tiles_n, "splits": splits, "steps": steps}
        arguments |= {"steps_per_split": ceil_div(steps, splits), "stretch": (stretch.start, stretch.stop)}
        total = extent.batch * splits * tiles_m * tiles_n
        seconds = _seconds(p.device, extent, tile, splits) * len(stretch) * splits / max(steps, 1)
        for run in p.device.runs(total, seconds):
            groups = min(len(run), p.device.multiprocessors) if self.is_persistent else len(run)
            p.launch(
                kernel, [groups], [self.work_items(p.device)], first_tile=run.start, end_tile=run.stop, **arguments
            )


def _add_splits(p: Builder, product: Product, sums: View | None) -> None:
    """With no sums, it writes the addend or zero."""
    extent = product.extent
    results = extent.batch * extent.m * extent.n
    fills_device = results >= 16 * p.device.group_size * p.device.multiprocessors
    constants, arguments = product.for_kernel(None, None, 4 if fills_device else 1)
    arguments |= {"m": Divisor(extent.m), "n": Divisor(extent.n), "splits": sums and sums.sizes[1], "sums": sums}
    p.launch_each(Kernel("gemm/backends/add_splits.cl", **constants), results // constants["OUT"].width, **arguments)


@functools.lru_cache(maxsize=1024)
def _best_splits(device: Capabilities, extent: Extent, tile: Tile, fewest: int) -> int:
    tiles = extent.batch * ceil_div(extent.m, tile.m) * ceil_div(extent.n, tile.n)
    steps, slots = ceil_div(extent.k, tile.k), device.multiprocessors * tile.resident
    if tiles >= 4 * slots:
        return fewest
    filling = [waves * slots // tiles for waves in (1, 2, 3)]
    candidates = [count for count in (*_SPLITS, *filling) if fewest <= count <= steps // 2] or [fewest]
    return min(candidates, key=lambda count: _seconds(device, extent, tile, count))


def _seconds(device: Capabilities, extent: Extent, tile: Tile, splits: int) -> float:
    tiles = extent.batch * ceil_div(extent.m, tile.m) * ceil_div(extent.n, tile.n) * splits
    steps = ceil_div(ceil_div(extent.k, tile.k), splits)
    unit_tiles = ceil_div(tiles, device.multiprocessors)
    rounds = ceil_div(unit_tiles, tile.resident)
    cycles = steps * max(unit_tiles * tile.step_cycles, rounds * tile.latency_cycles) + rounds * tile.fixed_cycles
    results = extent.batch * extent.m * extent.n
    seconds = max(cycles / device.cycles_per_second, memory_seconds(device, results * extent.dtype.itemsize))
    traffic = 4 * results * 2 * splits  # each part is written, and read again
    adding = LAUNCH_SECONDS + memory_seconds(device, traffic) + splits * 4e-8 if splits > 1 else 0
    return LAUNCH_SECONDS + seconds + adding
