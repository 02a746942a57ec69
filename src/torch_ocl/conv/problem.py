"""A convolution as users describe it."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from torch_ocl.conv.geometry import ROLES, Direction, Geometry
from torch_ocl.conv.shapes import directed, forward_geometry
from torch_ocl.plan import Invalid
from torch_ocl.plan.layout import Shape

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


@dataclass(frozen=True)
class Problem:
    """`input` and `weight` are sizes, as `torch.convolution` takes them. An impossible problem raises ValueError."""

    input: Sequence[int]
    weight: Sequence[int]
    stride: int | Sequence[int] = 1
    padding: int | Sequence[int] = 0
    dilation: int | Sequence[int] = 1
    groups: int = 1
    transposed: bool = False
    output_padding: int | Sequence[int] = 0
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    direction: Direction = "forward"

    def __post_init__(self) -> None:
        if self.direction not in ROLES:
            raise ValueError(f"direction is {self.direction!r}; the choices are {', '.join(ROLES)}")
        if self.dtype not in DTYPES:
            raise ValueError(f"dtype is {self.dtype!r}; the choices are {', '.join(map(str, DTYPES))}")
        for name in ("input", "weight", "stride", "padding", "dilation", "output_padding"):
            values = _integers(name, getattr(self, name))
            is_shared = name not in ("input", "weight") and len(values) == 1
            object.__setattr__(self, name, values * max(len(self.weight) - 2, 1) if is_shared else values)
        object.__setattr__(self, "groups", _integers("groups", [self.groups])[0])
        if min((*self.input, *self.weight), default=0) < 1:
            raise ValueError(f"the sizes are {self.input} and {self.weight}; each must be at least 1")
        try:
            self._forward()
        except Invalid as cause:
            raise ValueError(str(cause)) from None

    @property
    def output(self) -> Shape:
        return self._forward().written_sizes

    @property
    def flops(self) -> int:
        return self._forward().flops

    @property
    def geometry(self) -> Geometry:
        return directed(self._forward(), self.direction).as_solved()

    def _forward(self) -> Geometry:
        input, weight, stride, padding, dilation, output_padding = (
            _integers("", values)
            for values in (self.input, self.weight, self.stride, self.padding, self.dilation, self.output_padding)
        )
        transposed, channels_last = bool(self.transposed), bool(self.channels_last)
        return forward_geometry(
            input, weight, stride, padding, dilation, transposed, output_padding, self.groups, self.dtype, channels_last
        )


def _integers(name: str, value: int | Sequence[int]) -> Shape:
    try:
        return tuple(map(operator.index, value if isinstance(value, Sequence) else [value]))
    except TypeError:
        raise TypeError(f"{name} is {value!r}; it must hold whole numbers") from None
