"""A convolution as solvers see it: never transposed, and with one value for each spatial dimension."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch

from torch_ocl.gemm.epilogue import Epilogue
from torch_ocl.plan import Settings, View
from torch_ocl.plan.layout import Shape, channels_last_order, dense_strides
from torch_ocl.plan.settings import Precision
from torch_ocl.plan.specs import Memory
from torch_ocl.tuning.problem import Indices, Scratch, SumOfProducts, round_size

Direction = Literal["forward", "backward_data", "backward_weights"]

# What each direction reads, and then what it writes.
ROLES: dict[Direction, tuple[str, str, str]] = {
    "forward": ("input", "weight", "output"),
    "backward_data": ("output", "weight", "input"),
    "backward_weights": ("input", "output", "weight"),
}


@dataclass(frozen=True)
class Geometry(SumOfProducts):
    """A transposed convolution is the backward_data of an ordinary one, and the reverse.

    `output` may then stop short of the windows that would fit in `input`: never derive one from the other.
    """

    kind = "conv"
    delegates_to = ("gemm",)

    input: Shape  # (batch, channels, *spatial)
    weight: Shape  # (output channels, channels / groups, *spatial)
    output: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int
    dtype: torch.dtype
    channels_last: bool
    direction: Direction

    def check(self) -> None:
        super().check()
        sizes, steps = (self.input, self.weight, self.output), (self.stride, self.padding, self.dilation)
        if self.rank not in (2, 3) or {len(size) - 2 for size in sizes} | set(map(len, steps)) != {self.rank}:
            raise ValueError("its sizes, stride, padding and dilation must all be 2-D, or all 3-D")
        if min(map(min, (*sizes, self.stride, self.dilation))) < 1 or min(self.padding) < 0:
            raise ValueError("sizes, strides and dilations must be at least 1, and padding at least 0")
        batch, filters = self.input[0], self.weight[0]
        if self.input[1] != self.weight[1] * self.groups or filters % self.groups:
            raise ValueError(f"the channels of its input and weight do not fit groups={self.groups}")
        dims = zip(self.input[2:], self.weight[2:], self.output[2:], *steps, strict=True)
        # What is left of the padded input after the last window; a transposed convolution may leave up to a dilation.
        fits = all(
            0 <= size + 2 * pad - (outs - 1) * step - spread * (taps - 1) - 1 < max(step, spread)
            for size, taps, outs, step, pad, spread in dims
        )
        if self.output[:2] != (batch, filters) or not fits:
            raise ValueError("its output is not of the size that the rest gives")

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.output) * math.prod(self.weight[1:])

    @property
    def rank(self) -> int:
        return len(self.stride)

    @property
    def order(self) -> Shape:
        """Every operand's dimensions, from outermost to innermost in memory."""
        return channels_last_order(self.rank + 2) if self.channels_last else tuple(range(self.rank + 2))

    @property
    def written_sizes(self) -> Shape:
        return getattr(self, ROLES[self.direction][2])

    def with_rank(self, rank: int) -> "Geometry":
        """The same convolution with leading spatial dimensions of size one."""
        ones = (1,) * (rank - self.rank)
        return replace(
            self,
            input=(*self.input[:2], *ones, *self.input[2:]),
            weight=(*self.weight[:2], *ones, *self.weight[2:]),
            output=(*self.output[:2], *ones, *self.output[2:]),
            stride=ones + self.stride,
            padding=(0,) * len(ones) + self.padding,
            dilation=ones + self.dilation,
        )

    def as_solved(self) -> "Geometry":
        """1-D shares the solvers and programs of 2-D."""
        return self.with_rank(2) if self.rank == 1 else self

    def rounded(self) -> "Geometry":
        batch, outs = round_size(self.input[0]), tuple(map(round_size, self.output[2:]))
        dims = zip(self.input[2:], self.output[2:], outs, self.stride, strict=True)
        ins = tuple(size + (new - old) * step for size, old, new, step in dims)
        return replace(self, input=(batch, self.input[1], *ins), output=(batch, self.output[1], *outs))

    def level(self, settings: Settings) -> Precision:
        """As in PyTorch, convolutions do not follow its float32 matmul precision."""
        return settings.precision or "highest"

    @property
    def features(self) -> list[float]:
        pixels, taps, log2 = math.prod(self.output[2:]), math.prod(self.weight[2:]), math.log2
        filters, channels = self.weight[0] // self.groups, self.weight[1]
        return [
            0.7 * log2(self.input[0] * pixels),
            0.4 * log2(pixels),
            log2(channels),
            log2(filters),
            0.5 * log2(self.groups),
            log2(taps),
            1.5 * log2(math.prod(self.stride)),
            0.3 * log2(math.prod(self.dilation)),
            4 * log2(self.dtype.itemsize),
            2 * self.channels_last,
            2 * (self.direction == "backward_data"),
            6 * (self.direction == "backward_weights"),
            2 * (channels % 8 == 0 and filters % 8 == 0),
            0.7 * (self.output[-1] % 4 == 0),
        ]

    @property
    def depth(self) -> int:
        if self.direction == "backward_weights":
            return self.output[0] * math.prod(self.output[2:])
        channels = self.weight[1] if self.direction == "forward" else self.weight[0] // self.groups
        return channels * math.prod(self.weight[2:])

    def scratch(self) -> Scratch:
        tensors = {
            role: View(Memory(slot), self.dtype, getattr(self, role), dense_strides(getattr(self, role), self.order))
            for slot, role in enumerate(ROLES[self.direction])
        }
        left, right, result = tensors.values()
        return Scratch(left, right, result, Operands(tensors["input"], tensors["weight"], tensors["output"]))

    def terms(self, index: Shape) -> tuple[Indices, Indices]:
        filters, channels = self.weight[0] // self.groups, self.weight[1]
        summed = {"forward": channels, "backward_data": filters, "backward_weights": self.input[0]}[self.direction]
        meetings = [self._meetings(axis, index[2 + axis]) for axis in range(self.rank)]
        outer, *grid = np.ix_(np.arange(summed), *(np.arange(meeting.shape[1]) for meeting in meetings))
        ins, taps, outs = zip(*(meeting[:, at] for meeting, at in zip(meetings, grid, strict=True)), strict=True)
        first, second = index[:2]
        if self.direction == "forward":
            return (first, second // filters * channels + outer, *ins), (second, outer, *taps)
        if self.direction == "backward_data":
            filter = second // channels * filters + outer
            return (first, filter, *outs), (filter, second % channels, *taps)
        return (outer, first // filters * channels + second, *ins), (outer, first, *outs)

    def _meetings(self, axis: int, written: int) -> np.ndarray:
        """Along one axis, the positions in input, filter and output that meet in a written element, as three rows."""
        taps, outs = np.indices((self.weight[2 + axis], self.output[2 + axis])).reshape(2, -1)
        ins = outs * self.stride[axis] + taps * self.dilation[axis] - self.padding[axis]
        own = {"forward": outs, "backward_data": ins, "backward_weights": taps}[self.direction]
        return np.stack([ins, taps, outs])[:, (own == written) & (ins >= 0) & (ins < self.input[2 + axis])]


@dataclass(frozen=True)
class Operands:
    """None is empty, and each is dense in the geometry's layout, at any alignment.

    The direction says which one is written: output, input or weight. `bias` is added along a written output's or
    input's channels. `finish` has statements for a written output, which only some solvers apply.
    """

    input: View
    weight: View
    output: View
    bias: View | None = None
    finish: Epilogue[View] = Epilogue()

    def viewed_as(self, geometry: Geometry) -> "Operands":
        input, weight = self.input.view(geometry.input), self.weight.view(geometry.weight)
        finish = self.finish.map(lambda tensor: tensor.view(geometry.output))
        return Operands(input, weight, self.output.view(geometry.output), self.bias, finish)

    def images(self, start: int, count: int) -> "Operands":
        def narrowed(tensor: View) -> View:
            return tensor.narrow(0, start, min(count, tensor.sizes[0] - start))

        return replace(self, input=narrowed(self.input), output=narrowed(self.output), finish=self.finish.map(narrowed))

    def written(self, direction: Direction) -> View:
        return getattr(self, ROLES[direction][2])
