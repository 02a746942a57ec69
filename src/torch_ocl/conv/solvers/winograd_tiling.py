"""Winograd's transforms, between images and their spectrum, of sizes (points, tiles of all images, channels)."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_ocl.conv.solvers.conditional import Tally
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import Shape, ceil_div, round_up

Matrix = tuple[tuple[float, ...], ...]

POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}  # and infinity


@dataclass(frozen=True)
class Tiling:
    step: int
    channels_inside: bool
    measures: bool  # the spectrum has three more points, which tell whether a tile's results can be trusted
    result_sizes: Shape = (1, 1)  # that the tiles cover; a filter is one tile
    padding: Shape = (0, 0)

    @property
    def points(self) -> int:
        return (self.step + 2) ** 2 + 3 * self.measures

    @property
    def counts(self) -> Shape:
        return tuple(ceil_div(size, self.step) for size in self.result_sizes)

    def tiles(self, images: int) -> int:
        """Where they are innermost, tiles of zeros make up whole vectors for the product."""
        return round_up(images * math.prod(self.counts), 1 if self.channels_inside else 4)

    def items(self, images: View) -> int:
        return self.tiles(images.sizes[0]) * images.sizes[1]

    def placement(self, images: View) -> dict[str, Any]:
        """The arguments of PLACE_TILE and READ_WINDOW."""
        inner = images.sizes[1] if self.channels_inside else self.tiles(images.sizes[0])
        counts = tuple(map(Divisor, self.counts))
        return {"inner": Divisor(inner), "counts": counts, "step": self.step, "padding": self.padding}

    def spectrum(self, p: Builder, images: View) -> View:
        sizes = (self.points, self.tiles(images.sizes[0]), images.sizes[1])
        return p.empty(sizes, images.dtype, (0, 1, 2) if self.channels_inside else (0, 2, 1))

    def transform(self, p: Builder, images: View, matrix: Matrix) -> View:
        spectrum = self.spectrum(p, images)
        self._launch(p, images, spectrum, matrix, restores=False, result_sizes=self.result_sizes)
        return spectrum

    def restore(
        self,
        p: Builder,
        images: View,
        spectrum: View,
        matrix: Matrix,
        tally: Tally,
        bias: View | None = None,
        doubts: View | None = None,
    ) -> None:
        """It lists doubtful tiles in `doubts`. With no list, one such tile puts the tally over its limit."""
        arguments = {"bias": bias, "doubts": doubts, "tally": tally.count, "tally_limit": tally.limit}
        self._launch(p, images, spectrum, tuple(zip(*matrix, strict=True)), restores=True, **arguments)

    def _launch(self, p: Builder, images: View, spectrum: View, matrix: Matrix, restores: bool, **more: Any) -> None:
        constants = {"channels_inside": self.channels_inside, "measures": self.measures}
        p.launch_each(
            Kernel("conv/solvers/winograd.cl", matrix=matrix, restores=restores, **constants),
            self.items(images),
            writes=["images", "tally", "doubts"] if restores else ["spectrum"],
            images=images,
            spectrum=spectrum,
            images_sizes=images.sizes,
            images_strides=images.strides,
            **self.placement(images),
            **more,
        )


@functools.cache
def transforms(tile: int) -> tuple[Matrix, Matrix, Matrix]:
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
