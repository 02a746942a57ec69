"""Checks a convolution's arguments, in PyTorch's terms, and turns them into a Geometry."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from torch_ocl.conv.geometry import Direction, Geometry
from torch_ocl.plan import require
from torch_ocl.plan.layout import Shape

_ADJOINTS: dict[Direction, Direction] = {"forward": "backward_data", "backward_data": "forward"}


def forward_geometry(
    input: Shape,
    weight: Shape,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    dtype: torch.dtype,
    channels_last: bool,
) -> Geometry:
    """The geometry that computes the call's result: a backward_data one, if it is transposed."""
    rank = len(weight) - 2
    require(1 <= rank <= 3, f"the weight has {len(weight)} dimensions, not 3, 4 or 5")
    require(len(input) == len(weight), f"the input has {len(input)} dimensions, but the weight {len(weight)}")
    stride, dilation = _per_dimension("stride", stride, rank, 1), _per_dimension("dilation", dilation, rank, 1)
    padding = _per_dimension("padding", padding, rank, 0)
    output_padding = _per_dimension("output_padding", output_padding, rank, 0)
    require(groups >= 1, f"groups is {groups}; it must be at least 1")
    require(weight[0] >= groups and weight[0] % groups == 0, f"{weight[0]} channels do not split into {groups} groups")
    expected_channels = weight[0] if transposed else weight[1] * groups
    require(input[1] == expected_channels, f"the input has {input[1]} channels; the weight needs {expected_channels}")
    require(min(weight[2:]) >= 1, f"the filter's size is {weight[2:]}; each must be at least 1")
    require(min(input[2:]) >= 1 or 0 in input[:2], f"the input's size is {input[2:]}; each must be at least 1")

    reach = [spread * (taps - 1) + 1 for spread, taps in zip(dilation, weight[2:], strict=True)]
    if transposed:
        fits = all(output_padding[dim] < max(stride[dim], dilation[dim]) for dim in range(rank))
        require(fits, "output_padding must be smaller than the stride or the dilation")
        sizes = [(input[2 + d] - 1) * stride[d] - 2 * padding[d] + reach[d] + output_padding[d] for d in range(rank)]
    else:
        sizes = [(input[2 + d] + 2 * padding[d] - reach[d]) // stride[d] + 1 for d in range(rank)]
    require(min(sizes) >= 1, f"the output's size would be {tuple(sizes)}; each must be at least 1")
    result = (input[0], weight[1] * groups if transposed else weight[0], *sizes)
    if transposed:
        return Geometry(result, weight, input, stride, padding, dilation, groups, dtype, channels_last, "backward_data")
    return Geometry(input, weight, result, stride, padding, dilation, groups, dtype, channels_last, "forward")


def directed(forward: Geometry, direction: Direction) -> Geometry:
    """The geometry for one direction of the call that `forward` computes."""
    if forward.direction == "backward_data":
        direction = _ADJOINTS.get(direction, direction)
    return replace(forward, direction=direction)


def _per_dimension(name: str, values: Sequence[int], rank: int, least: int) -> Shape:
    require(len(values) in (1, rank), f"{name} has {len(values)} values, not 1 or {rank}")
    require(min(values) >= least, f"{name} is {tuple(values)}; each must be at least {least}")
    return tuple(values) * (rank // len(values))
