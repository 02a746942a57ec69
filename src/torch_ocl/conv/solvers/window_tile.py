"""A work-item's small tile of pixels, and the source values under it. window_tile.cl reads and multiplies them."""

import functools
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from torch_ocl.conv.geometry import Geometry
from torch_ocl.plan import Divisor, View
from torch_ocl.plan.layout import Shape, ceil_div, round_up
from torch_ocl.tuning.solver import Config

MOST_STRIDE = 4  # kernels are unrolled over its phases


@dataclass(frozen=True)
class Axis:
    """How a tile of the target, which is the output or else the input's gradient, lies over its source."""

    size: int
    reads: tuple[tuple[int, tuple[tuple[int, int], ...]], ...]  # each source offset, with its (position, tap) pairs
    lanes: int  # tiles side by side in one vector
    source_step: int  # from one tile to the next


@dataclass(frozen=True)
class WindowTile:
    """In a volume, it lies in one slice."""

    problem: Geometry
    y: Axis
    x: Axis

    @classmethod
    def of(cls, problem: Geometry, config: Config, lanes: int = 1) -> "WindowTile":
        sizes, is_backward = (config["rows"], config["columns"]), problem.direction == "backward_data"
        y, x = zip(sizes, problem.weight[-2:], problem.stride[-2:], problem.dilation[-2:], strict=True)
        return cls(problem, _axis(*y, is_backward, 1), _axis(*x, is_backward, lanes))

    @property
    def pixels(self) -> int:
        return self.y.size * self.x.size

    @property
    def reads(self) -> int:
        return len(self.y.reads) * len(self.x.reads)

    @property
    def products(self) -> int:
        rows, columns = (sum(len(pairs) for _, pairs in axis.reads) for axis in (self.y, self.x))
        return rows * columns

    @property
    def count(self) -> int:
        """Over one channel of every image."""
        down, across = self._counts
        return self.problem.input[0] * math.prod(self._target_sizes[2:-2]) * down * across

    @property
    def constants(self) -> dict[str, Any]:
        return {
            "Y": self.y,
            "X": self.x,
            "filter": self.problem.weight[-2:],
            "is_volume": self.problem.rank == 3,
            "channels_last": self.problem.channels_last,
        }

    def arguments(self, input: View, output: View) -> dict[str, Any]:
        """The first tile of an input's gradient starts where its padded position is a multiple of the stride."""
        paddings = list(zip(self.problem.padding[-2:], self.problem.stride[-2:], strict=True))
        is_backward = self.problem.direction == "backward_data"
        source, target = (output, input) if is_backward else (input, output)
        slices = {
            "source_slices": source.sizes[2],
            "target_slices": Divisor(target.sizes[2]),
            "slice_stride": Divisor(self.problem.stride[0]),
            "slice_padding": self.problem.padding[0],
            "slice_dilation": self.problem.dilation[0],
        }
        return (slices if self.problem.rank == 3 else {}) | {
            "source": source,
            "target": target,
            "source_span": source.numel,
            "target_span": target.numel,
            "source_sizes": source.sizes[-2:],
            "target_sizes": target.sizes[-2:],
            "source_start": tuple(padding // stride if is_backward else -padding for padding, stride in paddings),
            "target_start": tuple(-(padding % stride) if is_backward else 0 for padding, stride in paddings),
            "tiles_y": Divisor(self._counts[0]),
            "tiles_x": Divisor(self._counts[1]),
        }

    @property
    def _target_sizes(self) -> Shape:
        return self.problem.input if self.problem.direction == "backward_data" else self.problem.output

    @property
    def _counts(self) -> list[int]:
        problem = self.problem
        sizes = problem.output[-2:]
        if problem.direction == "backward_data":
            sizes = tuple(problem.input[dim] + problem.padding[dim] % problem.stride[dim] for dim in (-2, -1))
        return [ceil_div(size, axis.size * axis.lanes) for size, axis in zip(sizes, (self.y, self.x), strict=True)]


def tile_configs(problem: Geometry, sizes: list[tuple[int, int]]) -> list[Config]:
    if problem.input[-2] == problem.output[-2] == 1:
        sizes = list(dict.fromkeys((1, columns) for _, columns in sizes))
    return [{"rows": rows, "columns": columns} for rows, columns in sizes]


@functools.cache
def _axis(size: int, taps: int, stride: int, dilation: int, is_backward: bool, lanes: int) -> Axis:
    size = round_up(size, stride) if is_backward else size
    reads = defaultdict(list)
    for position in range(size):
        for tap in range(taps):
            if not is_backward:
                reads[position * stride + tap * dilation].append((position, tap))
            elif (position - tap * dilation) % stride == 0:
                reads[(position - tap * dilation) // stride].append((position, tap))
    ordered = tuple((offset, tuple(reads[offset])) for offset in sorted(reads))
    return Axis(size, ordered, lanes, size // stride if is_backward else size * stride)
