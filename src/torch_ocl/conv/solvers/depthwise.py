"""One filter for each channel. A work-item computes a small tile in registers, and loads each value under it once.

Vectors run along the channels where those are innermost, and otherwise, on a CPU, along the rows.
"""

import math

from torch_ocl.conv.geometry import Geometry, Operands
from torch_ocl.conv.solvers.launches import launch_in_runs
from torch_ocl.conv.solvers.window_tile import MOST_STRIDE, WindowTile, tile_configs
from torch_ocl.gemm import precision
from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS, memory_seconds
from torch_ocl.kernels.reduction import sum_into
from torch_ocl.plan import Builder, Divisor, Kernel
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import ceil_div
from torch_ocl.tuning.solver import Config, Solver

MOST_TAPS = 81  # in a slice; kernels are unrolled over them
GPU_ITEMS, CHANNEL_BLOCK, CPU_TILES, CPU_LANES = 256, 32, 64, 8


class Depthwise(Solver[Geometry]):
    name = "depthwise"

    def applies(self, p: Builder, problem: Geometry) -> bool:
        is_depthwise = problem.groups == problem.input[1] == problem.output[1]
        is_small = math.prod(problem.weight[-2:]) <= MOST_TAPS and max(problem.stride[-2:]) <= MOST_STRIDE
        has_items = not p.device.is_gpu or p.device.work_group >= GPU_ITEMS
        is_plain = problem.dtype.is_floating_point and not precision.must_split(p.settings, problem.dtype)
        return is_depthwise and is_small and has_items and is_plain and _filters_fit(p, problem)

    def configs(self, p: Builder, problem: Geometry) -> list[Config]:
        if problem.channels_last:
            tiles = [(1, 4), (2, 4), (1, 7)] if p.device.is_gpu else [(1, 4), (1, 7)]
        else:
            tiles = [(7, 1), (7, 2), (4, 2), (4, 4)] if p.device.is_gpu else [(7, 1), (4, 1)]
        configs = tile_configs(problem, tiles)
        if problem.direction != "backward_weights":
            return configs
        both: list[Config] = [{**config, "split": split} for split in (0, 1) for config in configs]
        return [config for config in both if not config["split"] or _splits(p, problem, config) > 1]

    def estimate(self, p: Builder, problem: Geometry, config: Config) -> float:
        traffic = (math.prod(problem.input) + math.prod(problem.output)) * problem.dtype.itemsize
        seconds = _gpu_seconds if p.device.is_gpu else _cpu_seconds
        return seconds(p, problem, config, 0.8 * memory_seconds(p.device, traffic))

    def plan(self, p: Builder, problem: Geometry, config: Config, operands: Operands) -> None:
        tile, width = _tile(p, problem, config), _width(p, problem)
        if problem.channels_last and p.device.is_gpu:
            alignments = (tensor.alignment // tensor.dtype.itemsize for tensor in (operands.input, operands.output))
            width = math.gcd(width, *alignments)
        constants = tile.constants | {"width": width * tile.x.lanes, "block": _block(p, problem)}
        constants["slices"] = _slices(problem)
        arguments = tile.arguments(operands.input, operands.output) | {"channels": Divisor(problem.groups)}
        tiles, local, seconds = tile.count, GPU_ITEMS if p.device.is_gpu else 1, self.estimate(p, problem, config)
        if problem.direction == "backward_weights":
            splits, weight = _splits(p, problem, config), operands.weight
            whole = weight.view((1, weight.numel))
            sums = p.empty((splits, weight.numel), compute_dtype(weight.dtype)) if splits > 1 else whole
            kernel = Kernel("conv/solvers/depthwise_weights.cl", **constants)
            arguments |= {"sums": sums, "tiles": tiles, "tiles_in_split": ceil_div(tiles, splits)}
            groups = _summing_groups(p, problem, config)
            launch_in_runs(p, kernel, groups, local, seconds, writes=["sums"], **arguments)
            if splits > 1:
                sum_into(p, whole, sums, [0])
            return
        lanes = CHANNEL_BLOCK // width if problem.channels_last else 1
        in_group = local // lanes if p.device.is_gpu else CPU_TILES
        blocks, tiles = (_blocks(p, problem), tiles) if problem.channels_last else (1, tiles * problem.groups)
        constants["is_backward"] = problem.direction == "backward_data"
        kernel = Kernel("conv/solvers/depthwise.cl", tiles_in_group=in_group, **constants)
        arguments |= {"weight": operands.weight, "bias": operands.bias, "tiles": tiles}
        launch_in_runs(p, kernel, blocks * ceil_div(tiles, in_group), local, seconds, writes=["target"], **arguments)


def _gpu_seconds(p: Builder, problem: Geometry, config: Config, moving: float) -> float:
    """Fitted to an H100's timings."""
    device, tile, width = p.device, _tile(p, problem, config), _width(p, problem)
    is_weights = problem.direction == "backward_weights"
    access = 23 if problem.channels_last else 4.5 * max(1, 0.3 * tile.x.source_step)
    instructions = width * tile.products + access * (tile.reads + tile.pixels) + 100
    if not (problem.channels_last or is_weights):
        instructions += 18 * tile.pixels * (tile.x.size - 1)  # neighbouring work-items store that far apart
    instructions *= 1 + 0.6 * max(0, width * tile.reads / 150 - 1)  # a large window crowds the registers
    items = _blocks(p, problem) * _block(p, problem) * tile.count / width
    groups = _summing_groups(p, problem, config) if is_weights else items / GPU_ITEMS
    rounds = groups / device.multiprocessors
    rounds = max(rounds, math.sqrt(1.8 * max(rounds, 1)))  # a lone work-group cannot hide its loads
    cycles = items * _slices_met(problem) * instructions / 100 / groups * rounds
    seconds = 1.6 * LAUNCH_SECONDS + math.hypot(cycles / device.cycles_per_second, moving)
    if is_weights:
        folding = 90 * width * math.prod(problem.weight[-2:]) * math.ceil(groups / device.multiprocessors)
        seconds += folding / device.cycles_per_second + config["split"] * LAUNCH_SECONDS
    return seconds


def _cpu_seconds(p: Builder, problem: Geometry, config: Config, moving: float) -> float:
    device, tile = p.device, _tile(p, problem, config)
    tiles = problem.groups * tile.count * _slices_met(problem) / _width(p, problem)
    cycles = tiles * (0.6 * tile.products + 2.5 * (tile.reads + tile.pixels) + 30)
    seconds = cycles / (device.multiprocessors * device.cycles_per_second) + moving
    if problem.direction != "backward_weights":
        return LAUNCH_SECONDS + seconds
    occupancy = min(1, _summing_groups(p, problem, config) / device.multiprocessors)
    return LAUNCH_SECONDS * (2 + config["split"]) + seconds / occupancy


def _summing_groups(p: Builder, problem: Geometry, config: Config) -> int:
    return _blocks(p, problem) * _slices(problem) * _splits(p, problem, config)


def _slices_met(problem: Geometry) -> float:
    """By a tile, on average."""
    return max(1, _slices(problem) / (math.prod(problem.stride[:-2]) if problem.direction == "backward_data" else 1))


def _slices(problem: Geometry) -> int:
    return math.prod(problem.weight[2:-2])


def _filters_fit(p: Builder, problem: Geometry) -> bool:
    """Channels-last, a block of them lies in local memory, with a vector of padding for each tap."""
    if not problem.channels_last or problem.direction == "backward_weights":
        return True
    values = math.prod(problem.weight[2:]) * (CHANNEL_BLOCK + _width(p, problem))
    return values * compute_dtype(problem.dtype).itemsize <= p.device.local_memory


def _tile(p: Builder, problem: Geometry, config: Config) -> WindowTile:
    return WindowTile.of(problem, config, 1 if problem.channels_last or p.device.is_gpu else CPU_LANES)


def _width(p: Builder, problem: Geometry) -> int:
    """Channels in a vector. For the weight's gradient, a GPU holds a sum for each of them and each tap."""
    if not problem.channels_last:
        return 1
    widest = min(4, 16 // problem.dtype.itemsize) if p.device.is_gpu else CPU_LANES
    while p.device.is_gpu and problem.direction == "backward_weights" and widest > 1:
        if widest * math.prod(problem.weight[-2:]) <= 50:
            break
        widest //= 2
    return math.gcd(widest, problem.groups)


def _block(p: Builder, problem: Geometry) -> int:
    """Channels for each work-group."""
    if not problem.channels_last:
        return 1
    return _width(p, problem) if problem.direction == "backward_weights" and not p.device.is_gpu else CHANNEL_BLOCK


def _blocks(p: Builder, problem: Geometry) -> int:
    return ceil_div(problem.groups, _block(p, problem))


def _splits(p: Builder, problem: Geometry, config: Config) -> int:
    """Work-groups that share each sum of the weight's gradient."""
    if not config["split"]:
        return 1
    tiles = _tile(p, problem, config).count
    at_once = GPU_ITEMS * _width(p, problem) // _block(p, problem) if p.device.is_gpu else CPU_TILES
    return max(1, min(p.device.multiprocessors * 6 // (_blocks(p, problem) * _slices(problem)), tiles // (2 * at_once)))
