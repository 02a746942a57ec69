"""A convolution as solvers see it: never transposed, and with one value for each spatial dimension."""

import math
from dataclasses import dataclass
from typing import Literal

import torch

from torch_ocl.plan import Tensor
from torch_ocl.plan.layout import Shape

Direction = Literal["forward", "backward_data", "backward_weights"]


@dataclass(frozen=True)
class Geometry:
    """A transposed convolution is the backward_data of an ordinary one, and the reverse."""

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
