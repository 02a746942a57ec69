"""Winograd's F(2 x 2, 3 x 3) and F(4 x 4, 3 x 3): output = Aᵀ [(G weight Gᵀ) ⊙ (Bᵀ input B)] A, tile by tile.

They take 2.25 and 4 times fewer products. But an element's error follows the largest values in its tile and filter, and
an infinity turns into NaNs. So a plain solver stands by, and takes over where a result is not finite. At `highest`,
winograd_check.py also bounds each element's error.
"""

import math
from dataclasses import replace

import torch

from torch_ocl import gemm
from torch_ocl.conv.geometry import Geometry, Operands
from torch_ocl.conv.solvers.conditional import Tally
from torch_ocl.conv.solvers.explicit import can_multiply, images_at_once, matmul_seconds, runs_of_images
from torch_ocl.conv.solvers.implicit_gemm import ImplicitGemm
from torch_ocl.conv.solvers.winograd_check import Check
from torch_ocl.conv.solvers.winograd_tiling import Tiling, transforms
from torch_ocl.gemm.backends import split_backend
from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS, memory_seconds
from torch_ocl.gemm.backends.tiled import SplitK
from torch_ocl.kernels.copy import zeros
from torch_ocl.plan import Builder
from torch_ocl.plan.capabilities import FITTED_LANES
from torch_ocl.tuning.solver import Config, Solver

FEWEST_CHANNELS = 8
FEWEST_SUMMED_AT_HIGHEST = 96  # channels; with fewer, the check doubts too many tiles of ordinary data
LONGEST_SUM_AT_HIGH = 512  # for the larger tile, whose transforms magnify a sum's rounding about sixfold
RIVALS_SCALE = 0.85  # implicit_gemm's estimates of 3 x 3 layers leave out the gathering, and fall short by this much

_PLAIN = ImplicitGemm()


class Winograd(Solver[Geometry]):
    name = "winograd"
    version = 2

    def applies(self, p: Builder, problem: Geometry) -> bool:
        has_shape = problem.weight[2:] == (3, 3) and {*problem.stride, *problem.dilation, problem.groups} == {1}
        is_worthwhile = problem.dtype == torch.float32 and min(problem.weight[:2]) >= FEWEST_CHANNELS
        if not (has_shape and is_worthwhile) or (_is_checked(p, problem) and not _repays_checking(p, problem)):
            return False
        return _PLAIN.applies(p, problem) and can_multiply(p, problem.dtype)

    def configs(self, p: Builder, problem: Geometry) -> list[Config]:
        is_short = problem.direction != "backward_weights" and problem.depth // 9 <= LONGEST_SUM_AT_HIGH
        has_room = {"default": True, "high": is_short, "highest": False}[problem.level(p.settings)]
        return [{"tile": tile} for tile in ((2, 4) if has_room else (2,)) if _step(p, problem, tile)]

    def estimate(self, p: Builder, problem: Geometry, config: Config) -> float:
        windows, (filters, channels) = _windows(p, problem, config["tile"]), problem.weight[:2]
        tiles = windows.tiles(problem.input[0])
        sizes = {
            "forward": (filters, tiles, channels),
            "backward_data": (channels, tiles, filters),
            "backward_weights": (filters, channels, tiles),
        }[problem.direction]
        elements = windows.points * (tiles * (filters + channels) + filters * channels)
        traffic = 4 * (elements + sum(map(math.prod, (problem.input, problem.weight, problem.output))))
        cycles = 0 if p.device.is_gpu else 10 * elements / p.device.multiprocessors
        moving = memory_seconds(p.device, traffic) + cycles / p.device.cycles_per_second
        multiplying = matmul_seconds(_one_level_up(p, problem), windows.points, *sizes, problem.dtype)
        return RIVALS_SCALE * (multiplying + moving) + (9 if windows.measures else 6) * LAUNCH_SECONDS

    def plan(self, p: Builder, problem: Geometry, config: Config, operands: Operands) -> None:
        windows, step = _windows(p, problem, config["tile"]), _step(p, problem, config["tile"])
        if problem.direction == "backward_weights":
            _plan_weights(_one_level_up(p, problem), problem, windows, step, operands)
            return
        for _, run in runs_of_images(operands, step):
            part = replace(problem, input=run.input.sizes, output=run.output.sizes)
            _plan_images(_one_level_up(p, problem), part, windows, run)


def _plan_images(p: Builder, problem: Geometry, windows: Tiling, operands: Operands) -> None:
    a, g, b = transforms(windows.step)
    source, weight, target = operands.input, operands.weight.transpose(0, 1), operands.output
    is_turned = problem.direction == "backward_data"  # a forward pass with the filters turned about
    if is_turned:
        source, weight, target, g = target, operands.weight, source, tuple(row[::-1] for row in g)
    check = Check(windows, source, weight, target, is_turned) if windows.measures else None
    tally, doubts = _tally(p, check.most_repairs if check else 0), check.empty_list(p) if check else None
    if check:
        check.sample(p, tally)
    with tally.within_limit(p):
        filters = Tiling(windows.step, True, windows.measures).transform(p, weight, g)
        products = gemm.matmul(p, windows.spectrum(p, target), windows.transform(p, source, b), filters)
        windows.restore(p, target, products, a, tally, operands.bias, doubts)
        if check and doubts:
            check.repair(p, doubts, operands.bias, _PLAIN.estimate(p, problem, _plain_config(p, problem)))
    _stand_by(p, problem, tally, operands)


def _plan_weights(p: Builder, problem: Geometry, windows: Tiling, step: int, operands: Operands) -> None:
    a, g, b = transforms(windows.step)
    one_tile, results = Tiling(windows.step, True, False), replace(windows, padding=(0, 0))
    sums = one_tile.spectrum(p, operands.weight)
    for is_first, run in runs_of_images(operands, step):
        gradients, inputs = results.transform(p, run.output, a), windows.transform(p, run.input, b)
        gemm.matmul(p, sums, gradients.transpose(1, 2), inputs, gemm.Epilogue(None if is_first else sums))
    tally = _tally(p, 0)
    one_tile.restore(p, operands.weight, sums, g, tally)
    _stand_by(p, problem, tally, operands)


def _tally(p: Builder, limit: int) -> Tally:
    return Tally(zeros(p, (2,), torch.int32), limit)


def _stand_by(p: Builder, problem: Geometry, tally: Tally, operands: Operands) -> None:
    with tally.over_limit(p):
        _PLAIN.plan(p, problem, _plain_config(p, problem), replace(operands, finish=gemm.Epilogue()))


def _plain_config(p: Builder, problem: Geometry) -> Config:
    configs = (config for config in _PLAIN.configs(p, problem) if config.get("split_k") != SplitK.ATOMIC)
    return min(configs, key=lambda config: _PLAIN.estimate(p, problem, config))


def _is_checked(p: Builder, problem: Geometry) -> bool:
    return problem.level(p.settings) == "highest"


def _repays_checking(p: Builder, problem: Geometry) -> bool:
    """In a real weight's gradient, large values that no tap brings together would put most tiles in doubt."""
    has_fast_passes = bool(split_backend(p, problem.dtype)) and p.device.matrix_rate / 6 > FITTED_LANES / 2
    is_long = problem.depth // 9 >= FEWEST_SUMMED_AT_HIGHEST
    return p.device.is_gpu and problem.direction != "backward_weights" and is_long and not has_fast_passes


def _windows(p: Builder, problem: Geometry, tile: int) -> Tiling:
    sizes, padding = problem.output[2:], problem.padding
    if problem.direction == "backward_data":
        sizes, padding = problem.input[2:], tuple(2 - each for each in padding)
    return Tiling(tile, problem.channels_last, _is_checked(p, problem), sizes, padding)


def _step(p: Builder, problem: Geometry, tile: int) -> int:
    windows = _windows(p, problem, tile)
    elements = windows.points * math.prod(windows.counts) * sum(problem.weight[:2])
    return images_at_once(p, problem.input[0], 4 * elements)


def _one_level_up(p: Builder, problem: Geometry) -> Builder:
    """The same plan, with products precise enough to leave room for the transforms."""
    is_default = problem.level(p.settings) == "default"
    return replace(p, settings=replace(p.settings, precision="high" if is_default else "highest"))
