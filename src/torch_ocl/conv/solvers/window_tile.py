"""A work-item's small tile of pixels, and the source values under it. window_tile.cl reads and multiplies them."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from torch_ocl.conv.geometry import Geometry
from torch_ocl.plan import Divisor, View
from torch_ocl.plan.layout import ceil_div, round_up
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
    problem: Geometry
    y: Axis
    x: Axis

    @classmethod
    def of(cls, problem: Geometry, config: Config, lanes: int = 1) -> "WindowTile":
        sizes, is_backward = (config["rows"], config["columns"]), problem.direction == "backward_data"
        y, x = zip(sizes, problem.weight[2:], problem.stride, problem.dilation, strict=True)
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
        return self.problem.input[0] * down * across

    @property
    def constants(self) -> dict[str, Any]:
        return {
            "Y": self.y,
            "X": self.x,
            "filter": self.problem.weight[2:],
            "channels_last": self.problem.channels_last,
        }

    def arguments(self, input: View, output: View) -> dict[str, Any]:
        """The first tile of an input's gradient starts where its padded position is a multiple of the stride."""
        paddings = list(zip(self.problem.padding, self.problem.stride, strict=True))
        is_backward = self.problem.direction == "backward_data"
        source, target = (output, input) if is_backward else (input, output)
        return {
            "source": source,
            "target": target,
            "source_span": source.numel,
            "target_span": target.numel,
            "source_sizes": source.sizes[2:],
            "target_sizes": target.sizes[2:],
            "source_start": tuple(padding // stride if is_backward else -padding for padding, stride in paddings),
            "target_start": tuple(-(padding % stride) if is_backward else 0 for padding, stride in paddings),
            "tiles_y": Divisor(self._counts[0]),
            "tiles_x": Divisor(self._counts[1]),
        }

    @property
    def _counts(self) -> list[int]:
        problem = self.problem
        sizes = problem.output[2:]
        if problem.direction == "backward_data":
            sizes = tuple(problem.input[2 + dim] + problem.padding[dim] % problem.stride[dim] for dim in range(2))
        return [ceil_div(size, axis.size * axis.lanes) for size, axis in zip(sizes, (self.y, self.x), strict=True)]


def tile_configs(problem: Geometry, sizes: list[tuple[int, int]]) -> list[Config]:
    if problem.input[2] == problem.output[2] == 1:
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
