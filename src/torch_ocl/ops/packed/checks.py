"""What the packed ops ask of their arguments. Each check takes tensors or views, and raises ValueError."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from torch_ocl.gemm.packed import find_format

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def sizes_of(tensor: Any) -> tuple[int, ...]:
    return tuple(tensor.shape if isinstance(tensor, torch.Tensor) else tensor.sizes)


def check_weight(blocks: Any, name: str, shape: Sequence[int], sides: Sequence[Any], scalars: Sequence[int]) -> None:
    format = find_format(name)
    if blocks.dtype != torch.uint8:
        raise ValueError(f"packed blocks must be uint8, but these are {blocks.dtype}")
    if not shape or any(size < 0 for size in shape):
        raise ValueError(f"{tuple(shape)} is not the shape of a weight")
    if not format.may_straddle and shape[-1] % format.block_weights:
        raise ValueError(f"{name} needs rows of a multiple of {format.block_weights} weights, not of {shape[-1]}")
    needed, given = format.bytes_for(math.prod(shape)), math.prod(sizes_of(blocks))
    if given != needed:
        raise ValueError(f"a {name} weight of shape {tuple(shape)} takes {needed} bytes, but the blocks have {given}")
    if (len(sides), len(scalars)) != (len(format.sides), len(format.scalars)) or any(value < 1 for value in scalars):
        raise ValueError(f"{name} needs the side tensors {format.sides} and the positive integers {format.scalars}")
    if format.check:
        format.check(blocks, shape, sides, scalars)


def check_float(dtype: torch.dtype) -> None:
    if dtype not in FLOATS:
        raise ValueError(f"packed weights work with float32, float16 and bfloat16, not with {dtype}")


def check_indices(indices: Any) -> None:
    if indices.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"indices must be int32 or int64, but these are {indices.dtype}")


def dequantized_sizes(dtype: torch.dtype, *weight: Any) -> tuple[int, ...]:
    check_weight(*weight)
    check_float(dtype)
    return tuple(weight[2])


def embedding_sizes(indices: Any, dtype: torch.dtype, *weight: Any) -> tuple[int, ...]:
    _, columns = _shape(2, *weight)
    check_float(dtype)
    check_indices(indices)
    return (*sizes_of(indices), columns)


def linear_sizes(x: Any, bias: Any, is_transposed: bool, *weight: Any) -> tuple[int, ...]:
    outputs = _outputs(x, is_transposed, _shape(2, *weight))
    if bias is not None and (is_transposed or sizes_of(bias) != (outputs,) or bias.dtype not in FLOATS):
        raise ValueError(f"the bias must be {outputs} floats, but it is {bias.dtype} of shape {sizes_of(bias)}")
    return (*sizes_of(x)[:-1], outputs)


def experts_sizes(x: Any, indices: Any, is_transposed: bool, *weight: Any) -> tuple[int, ...]:
    shape, block_weights = _shape(3, *weight), find_format(weight[1]).block_weights
    outputs, leading, chosen = _outputs(x, is_transposed, shape), sizes_of(x)[:-1], sizes_of(indices)
    check_indices(indices)
    if shape[-1] % block_weights or not all(shape):
        raise ValueError(f"experts must not be empty, and need rows of a multiple of {block_weights} weights: {shape}")
    if len(leading) != len(chosen) or any(own != size and own != 1 for own, size in zip(leading, chosen, strict=True)):
        raise ValueError(f"for indices of shape {chosen}, the input's shape {sizes_of(x)} must start with theirs or 1s")
    return (*chosen, outputs)


def _shape(ndim: int, *weight: Any) -> tuple[int, ...]:
    check_weight(*weight)
    if len(shape := tuple(weight[2])) != ndim:
        raise ValueError(f"the packed weight must have {ndim} dimensions, but its shape is {shape}")
    return shape


def _outputs(x: Any, is_transposed: bool, shape: Sequence[int]) -> int:
    check_float(x.dtype)
    outputs, inputs = (shape[-1], shape[-2]) if is_transposed else shape[-2:]
    if not x.ndim or sizes_of(x)[-1] != inputs:
        raise ValueError(f"an input of shape {sizes_of(x)} does not fit a packed weight of shape {tuple(shape)}")
    return outputs
