"""The packed ops' planners."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from torch_ocl.gemm import Epilogue, packed
from torch_ocl.kernels.copy import contiguous, copy, fill, reshape, to_dtype
from torch_ocl.ops.packed import checks
from torch_ocl.plan import Builder, View, planner, require


@planner("ocl::packed_dequantize")
def dequantize(p: Builder, dtype: torch.dtype, *weight: Any) -> View:
    out = p.empty(checks.dequantized_sizes(dtype, *weight), dtype)
    packed.expand(p, as_rows(p, out), packed_weight(p, *weight))
    return out


@planner("ocl::packed_embedding")
def embedding(p: Builder, indices: View, dtype: torch.dtype, *weight: Any) -> View:
    out = p.empty(checks.embedding_sizes(indices, dtype, *weight), dtype)
    require(weight[0].numel > 0 or not out.numel, "an empty weight has no rows")
    packed.gather_rows(p, as_rows(p, out), packed_weight(p, *weight), contiguous(p, indices))
    return out


@planner("ocl::packed_linear")
def linear(p: Builder, x: View, bias: View | None, is_transposed: bool, *weight: Any) -> View:
    out = p.empty(checks.linear_sizes(x, bias, is_transposed, *weight), x.dtype)
    if is_transposed and out.numel and x.numel:
        packed.linear_gradient(p, as_rows(p, out), as_rows(p, x), packed_weight(p, *weight))
    else:
        multiply(p, as_rows(p, out), as_rows(p, x), packed_weight(p, *weight), bias)
    return out


@planner("ocl::packed_experts")
def experts(p: Builder, x: View, indices: View, is_transposed: bool, *weight: Any) -> View:
    out = p.empty(checks.experts_sizes(x, indices, is_transposed, *weight), x.dtype)
    if out.numel:
        # A token's row serves all of its experts as it is.
        shares_rows = not is_transposed and x.ndim > 1 and x.sizes[-2] == 1
        x = x.expand((*indices.sizes[:-1], *x.sizes[-2:]) if shares_rows else (*indices.sizes, x.sizes[-1]))
        flat = contiguous(p, indices).view((indices.numel,))
        plan = packed.experts_gradient if is_transposed else packed.experts_product
        plan(p, as_rows(p, out), as_rows(p, x), packed_weight(p, *weight), flat)
    return out


def multiply(
    p: Builder, out: View, x: View, weight: packed.Packed, bias: View | None, finish: Epilogue[View] | None = None
) -> None:
    """out = finish(x @ weight.T + bias), for matrices. `finish` needs a sum that has terms."""
    if out.numel and x.numel:
        if bias and not packed.is_thin(p, x.sizes[0], weight):
            bias = to_dtype(p, bias, out.dtype)
        packed.linear(p, out, x, weight, replace(finish or Epilogue(), addend=bias and bias.expand(out.sizes)))
    elif bias:
        copy(p, out, bias.expand(out.sizes))
    else:
        fill(p, out, 0)


def packed_weight(
    p: Builder, blocks: View, format: str, shape: Sequence[int], sides: Sequence[View], scalars: Sequence[int]
) -> packed.Packed:
    dense_sides = [contiguous(p, side) for side in sides]
    return packed.Packed(contiguous(p, blocks), packed.find_format(format), shape, dense_sides, scalars)


def as_rows(p: Builder, tensor: View) -> View:
    return reshape(p, tensor, (math.prod(tensor.sizes[:-1]), tensor.sizes[-1]))
