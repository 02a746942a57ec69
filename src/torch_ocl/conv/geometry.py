"""A convolution as solvers see it: never transposed, and with one value for each spatial dimension."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch

from torch_ocl.plan import Tensor
from torch_ocl.plan.layout import Shape, channels_last_order

Direction = Literal["forward", "backward_data", "backward_weights"]


@dataclass(frozen=True)
class Geometry:
    """A transposed convolution is the backward_data of an ordinary one, and the reverse.

    `output` may then stop short of the windows that would fit in `input`: never derive one from the other.
    """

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
        return {"forward": self.output, "backward_data": self.input, "backward_weights": self.weight}[self.direction]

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


@dataclass(frozen=True)
class Operands:
    """None is empty, and each is dense in the geometry's layout, at any alignment.

    The direction says which one is written: output, input or weight. `bias` is added along a written output's or
    input's channels.
    """

    input: Tensor
    weight: Tensor
    output: Tensor
    bias: Tensor | None = None

    def viewed_as(self, geometry: Geometry) -> "Operands":
        input, weight = self.input.view(geometry.input), self.weight.view(geometry.weight)
        return Operands(input, weight, self.output.view(geometry.output), self.bias)

    def written(self, direction: Direction) -> Tensor:
        return {"forward": self.output, "backward_data": self.input, "backward_weights": self.weight}[direction]
