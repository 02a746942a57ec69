"""Winograd's F(2 x 2, 3 x 3) and F(4 x 4, 3 x 3): output = Aᵀ [(G weight Gᵀ) ⊙ (Bᵀ input B)] A, tile by tile.

They take 2.25 and 4 times fewer products. An element's error follows the largest value in its tile, and a NaN or an
infinity spreads through the tile, so they never run at the level `highest`.
"""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from torch_ocl import gemm
from torch_ocl.conv.geometry import Geometry, Operands
from torch_ocl.conv.solvers.explicit import can_multiply, images_at_once, matmul_seconds, runs_of_images
from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS, memory_seconds
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import Shape, ceil_div
from torch_ocl.tuning.solver import Config, Solver

Matrix = tuple[tuple[float, ...], ...]

POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}  # and infinity
FEWEST_CHANNELS = 8
LONGEST_SUM_AT_HIGH = 512  # for the larger tile, whose transforms magnify a sum's rounding about sixfold


class Winograd(Solver[Geometry]):
    name = "winograd"

    def applies(self, p: Builder, problem: Geometry) -> bool:
        is_allowed = problem.level(p.settings) != "highest" and not p.settings.emulate_passes
        has_shape = problem.weight[2:] == (3, 3) and {*problem.stride, *problem.dilation, problem.groups} == {1}
        is_worthwhile = problem.dtype == torch.float32 and min(problem.weight[:2]) >= FEWEST_CHANNELS
        return is_allowed and has_shape and is_worthwhile and can_multiply(p, problem.dtype)

    def configs(self, p: Builder, problem: Geometry) -> list[Config]:
        is_short = problem.direction != "backward_weights" and problem.depth // 9 <= LONGEST_SUM_AT_HIGH
        tiles = (2, 4) if is_short or problem.level(p.settings) == "default" else (2,)
        return [{"tile": tile} for tile in tiles if _step(p, problem, tile)]

    def estimate(self, p: Builder, problem: Geometry, config: Config) -> float:
        points, (filters, channels) = (config["tile"] + 2) ** 2, problem.weight[:2]
        tiles = problem.input[0] * math.prod(_tile_counts(problem, config["tile"]))
        sizes = {
            "forward": (filters, tiles, channels),
            "backward_data": (channels, tiles, filters),
            "backward_weights": (filters, channels, tiles),
        }[problem.direction]
        elements = points * (tiles * (filters + channels) + filters * channels)
        cycles = elements * (0.2 if p.device.is_gpu else 10) / p.device.multiprocessors
        moving = memory_seconds(p.device, 6 * elements) + cycles / p.device.cycles_per_second
        return matmul_seconds(_one_level_up(p, problem), points, *sizes, problem.dtype) + moving + 3 * LAUNCH_SECONDS

    def plan(self, p: Builder, problem: Geometry, config: Config, operands: Operands) -> None:
        p, tile = _one_level_up(p, problem), config["tile"]
        a, g, b = _transforms(tile)
        counts, runs = _tile_counts(problem, tile), runs_of_images(operands, _step(p, problem, tile))
        tiling = functools.partial(_Tiling, tile, problem.channels_last)
        one_tile, windows, results = tiling((1, 1)), tiling(counts, problem.padding), tiling(counts)
        if problem.direction == "backward_weights":
            sums = one_tile.spectrum(p, operands.weight)
            for is_first, run in runs:
                gradients, inputs = results.transform(p, run.output, a), windows.transform(p, run.input, b)
                gemm.matmul(p, sums, gradients.transpose(1, 2), inputs, gemm.Epilogue(None if is_first else sums))
            one_tile.restore(p, operands.weight, sums, g, None)
            return
        weight = operands.weight
        if problem.direction == "backward_data":  # a forward pass with the filters turned about
            weight, g = weight.transpose(0, 1), tuple(row[::-1] for row in g)
            windows = tiling(counts, tuple(2 - padding for padding in problem.padding))
        filters = one_tile.transform(p, weight, g).transpose(1, 2)
        for _, run in runs:
            source, target = (run.input, run.output) if problem.direction == "forward" else (run.output, run.input)
            products = gemm.matmul(p, results.spectrum(p, target), windows.transform(p, source, b), filters)
            results.restore(p, target, products, a, operands.bias)


@dataclass(frozen=True)
class _Tiling:
    """Moves between images and their spectrum, of sizes (points, tiles of all images, channels)."""

    step: int
    channels_last: bool
    counts: Shape
    padding: Shape = (0, 0)

    def spectrum(self, p: Builder, images: View) -> View:
        sizes = ((self.step + 2) ** 2, images.sizes[0] * math.prod(self.counts), images.sizes[1])
        return p.empty(sizes, images.dtype, (0, 1, 2) if self._has_channels_inside else (0, 2, 1))

    def transform(self, p: Builder, images: View, matrix: Matrix) -> View:
        spectrum = self.spectrum(p, images)
        self._launch(p, images, spectrum, matrix, None, restores=False)
        return spectrum

    def restore(self, p: Builder, images: View, spectrum: View, matrix: Matrix, bias: View | None) -> None:
        self._launch(p, images, spectrum, tuple(zip(*matrix, strict=True)), bias, restores=True)

    @property
    def _has_channels_inside(self) -> bool:
        return self.channels_last or self.counts == (1, 1)

    def _launch(
        self, p: Builder, images: View, spectrum: View, matrix: Matrix, bias: View | None, restores: bool
    ) -> None:
        order = (0, 2, 3, 1) if self._has_channels_inside else (1, 0, 2, 3)
        p.launch_each(
            Kernel("conv/solvers/winograd.cl", matrix=matrix, restores=restores, order=order),
            math.prod(spectrum.sizes[1:]),
            writes=["images" if restores else "spectrum"],
            images=images,
            spectrum=spectrum,
            bias=bias,
            counts=tuple(map(Divisor, (*images.sizes[:2], *self.counts))),
            sizes=images.sizes[2:],
            strides=images.strides,
            step=self.step,
            padding=self.padding,
        )


@functools.cache
def _transforms(tile: int) -> tuple[Matrix, Matrix, Matrix]:
    """A, G and Bᵀ, each with a row for each point. A and G evaluate polynomials there, and Bᵀ interpolates."""
    points = POINTS[tile]

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(np.array(points, float), terms, increasing=True), np.eye(terms)[-1]])

    # Moving the denominators into G leaves Bᵀ with halves, which floats hold exactly.
    scales = np.array([*(math.prod(point - other for other in points if other != point) for point in points), 1])
    interpolation = np.round(np.linalg.inv(evaluation(tile + 2)).T * scales[:, None], 6)
    a, g, b = (
        tuple(map(tuple, matrix.tolist()))
        for matrix in (evaluation(tile), evaluation(3) / scales[:, None], interpolation)
    )
    return a, g, b


def _tile_counts(problem: Geometry, tile: int) -> Shape:
    sizes = problem.input if problem.direction == "backward_data" else problem.output
    return tuple(ceil_div(size, tile) for size in sizes[2:])


def _step(p: Builder, problem: Geometry, tile: int) -> int:
    elements = (tile + 2) ** 2 * math.prod(_tile_counts(problem, tile)) * sum(problem.weight[:2])
    return images_at_once(p, problem.input[0], 4 * elements)


def _one_level_up(p: Builder, problem: Geometry) -> Builder:
    """The same plan, with products precise enough to leave room for the transforms."""
    is_default = problem.level(p.settings) == "default"
    return replace(p, settings=replace(p.settings, precision="high" if is_default else "highest"))
