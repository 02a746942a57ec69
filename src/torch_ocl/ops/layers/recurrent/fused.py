"""The kernels that do a stage's product and its elementwise work in one launch, from weights packed in panels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS, memory_seconds
from torch_ocl.kernels.copy import contiguous, copy, fill
from torch_ocl.ops.layers.recurrent.layer import Layer, Stage
from torch_ocl.plan import Builder, Capabilities, Kernel, View
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import ceil_div

_CPU_LAUNCH_SECONDS = 1e-5  # its threads must wake and meet
_MOST_CPU_ROWS = 96
_GPU_PANEL = 16
_CACHED_BYTES = 8 << 10  # of a GPU's last cache, for each multiprocessor, at least


@dataclass(frozen=True)
class Tiling:
    """A work-group takes one direction, one block of the sequences, and one tile of the units."""

    blocks: int
    tiles: int
    loops: bool  # one launch takes many steps
    seconds: float  # of a step, with its launch if it has its own
    rows: int = 0  # on a GPU, of a block
    lanes: int = 0  # on a GPU, of a tile


def launch_seconds(device: Capabilities) -> float:
    return LAUNCH_SECONDS if device.is_gpu else _CPU_LAUNCH_SECONDS


def fastest(device: Capabilities, layer: Layer, stage: Stage) -> Tiling:
    options = (_gpu_tilings if device.is_gpu else _cpu_tilings)(device, layer, stage)
    return min(options, key=lambda tiling: tiling.seconds)


def pack(p: Builder, layer: Layer, stage: Stage, weight: View) -> View:
    """From (directions, parts * units, depth) to (directions, panels, depth, parts, a panel's units)."""
    size = _panel(p.device, layer, stage)
    whole, rest = divmod(stage.units, size)
    packed = p.empty((layer.directions, whole + bool(rest), stage.depth, stage.parts, size), weight.dtype)
    weight = weight.view((layer.directions, stage.parts, stage.units, stage.depth))
    if rest:
        fill(p, packed, 0)
    for first, count, units in ((0, whole, size), (whole, bool(rest), rest)):
        if count:
            source = weight.narrow(2, first * size, count * units).view((*weight.sizes[:2], count, units, stage.depth))
            source = source.permute((0, 2, 4, 1, 3))
            if not p.device.is_gpu and source.strides[-1] != 1:  # with each panel's rows together, it goes by tiles
                source = contiguous(p, source, (0, 1, 3, 4, 2))
            copy(p, packed.narrow(1, first, count).narrow(4, 0, units), source)
    return packed


def is_packed(weight: View) -> bool:
    return weight.ndim == 5


def launch(
    p: Builder, layer: Layer, stage: Stage, tiling: Tiling, constants: dict[str, Any], arguments: dict[str, Any]
) -> None:
    """`constants` and `arguments` are those of cell.cl, with the packed `weight`, `source` and `step_count`."""
    panels, panel = arguments["weight"].sizes[1], arguments["weight"].sizes[-1]
    groups = [layer.directions * tiling.blocks * tiling.tiles]
    own = {"blocks": tiling.blocks, "tiles": tiling.tiles, "panels": panels, "depth": stage.depth}
    if p.device.is_gpu:
        shape: dict[str, Any] = {"ROWS": tiling.rows, "UNROLLING": _unrolling(stage)}
        kernel = Kernel("ops/layers/recurrent/fused_gpu.cl", PANEL=panel, **shape, **constants)
        p.launch(kernel, groups, [p.device.group_size], lanes=tiling.lanes, **own, **arguments)
    else:
        # The sums of so many rows fill the vector registers.
        row_counts = (6, 2, 1) if p.device.vector_width >= 16 else (3, 1)
        shape = {"WIDTH": _vector_width(p.device, layer), "MOST_ROWS": _MOST_CPU_ROWS, "ROW_COUNTS": row_counts}
        kernel = Kernel("ops/layers/recurrent/fused_cpu.cl", PANEL=panel, **shape, **constants)
        p.launch(kernel, groups, [1], **own, **arguments)


def cell_lanes(device: Capabilities, layer: Layer) -> int:
    return 1 if device.is_gpu else min(8, _vector_width(device, layer))


def _vector_width(device: Capabilities, layer: Layer) -> int:
    return (64 if device.vector_width >= 16 else 32) // compute_dtype(layer.dtype).itemsize


def _panel(device: Capabilities, layer: Layer, stage: Stage) -> int:
    return _GPU_PANEL if device.is_gpu else _vector_width(device, layer) * (4 if stage.parts == 1 else 1)


def _unrolling(stage: Stage) -> int:
    return 8 if stage.parts == 1 else 4


def _gpu_tilings(device: Capabilities, layer: Layer, stage: Stage) -> Iterator[Tiling]:
    """Every block of sequences reads all of the weight, so this loses to a tiled product once that is large."""
    items, size = device.group_size, layer.dtype.itemsize
    weight_bytes = layer.directions * stage.parts * stage.units * stage.depth * size
    is_cached = weight_bytes <= _CACHED_BYTES * device.multiprocessors
    for rows in (1, 2 if size == 8 else 4):
        for lanes in sorted({min(items, _GPU_PANEL << shift) for shift in range(5)}):
            blocks, tiles = ceil_div(layer.batch, rows), ceil_div(stage.units, lanes)
            trips = ceil_div(stage.depth, items // lanes)
            turns = ceil_div(layer.directions * blocks * tiles, device.multiprocessors)
            latency = ceil_div(turns, 4) * ceil_div(trips, _unrolling(stage)) * 300
            loading = turns * trips * items / 32 * max(stage.parts * size, 1.5 * (stage.parts + rows))
            cycles = max(latency, loading) + ceil_div(turns, 4) * ceil_div(rows * lanes, items) * 1500
            seconds = max(cycles / device.cycles_per_second, 0 if is_cached else memory_seconds(device, weight_bytes))
            loops = tiles == 1 and not layer.has_projection
            yield Tiling(blocks, tiles, loops, seconds + (0 if loops else LAUNCH_SECONDS), rows, lanes)


def _cpu_tilings(device: Capabilities, layer: Layer, stage: Stage) -> Iterator[Tiling]:
    cores, panel = device.multiprocessors, _panel(device, layer, stage)
    panels, fewest = ceil_div(stage.units, panel), ceil_div(layer.batch, _MOST_CPU_ROWS)
    shares = ceil_div(cores, layer.directions)
    for blocks in range(fewest, min(layer.batch, fewest + shares) + 1):
        for tiles in sorted({1, min(panels, ceil_div(shares, blocks))}):
            rows, units = ceil_div(layer.batch, blocks), ceil_div(panels, tiles) * panel
            weights = units * stage.parts * stage.depth
            multiplying = rows * weights / (1.6 * _vector_width(device, layer))
            cycles = multiplying + weights * layer.dtype.itemsize / 24 + rows * units * 4 * layer.gates
            seconds = ceil_div(layer.directions * blocks * tiles, cores) * cycles / device.cycles_per_second
            loops = tiles == 1 and not layer.has_projection
            yield Tiling(blocks, tiles, loops, seconds + (0 if loops else _CPU_LAUNCH_SECONDS))
