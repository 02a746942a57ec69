"""Products with bitsandbytes' weights, which stay packed."""

import math
from collections.abc import Sequence

import torch

from torch_ocl.gemm.packed.bitsandbytes_formats import weight_4bit
from torch_ocl.kernels.copy import reshape
from torch_ocl.ops.bitsandbytes.blockwise import check, flat
from torch_ocl.ops.packed import planners
from torch_ocl.ops.packed.aten import multiply_bytes, multiply_integers
from torch_ocl.ops.packed.checks import FLOATS
from torch_ocl.ops.packed.planners import as_rows
from torch_ocl.plan import Builder, View, planner
from torch_ocl.plan.layout import ceil_div


@planner("ocl::bnb_dequantize_4bit")
def dequantise_4bit(
    p: Builder, storage: View, absmax: View, block_size: int, kind: str, shape: Sequence[int], dtype: torch.dtype
) -> View:
    weight = weight_4bit(_blocks(p, storage, shape), kind, (1, math.prod(shape)), block_size, absmax)
    return planners.dequantize(p, dtype, *weight).view(shape)


@planner("ocl::bnb_gemm_4bit")
def multiply_4bit(
    p: Builder,
    x: View,
    storage: View,
    shape: Sequence[int],
    absmax: View,
    block_size: int,
    kind: str,
    bias: View | None,
    *nesting: View | None,
) -> View:
    weight = weight_4bit(_blocks(p, storage, shape), kind, shape, block_size, absmax, *nesting)
    return planners.linear(p, x, bias, False, *weight)


def _blocks(p: Builder, storage: View, shape: Sequence[int]) -> View:
    """The bytes may be stored as any dtype, and padded to a whole element."""
    blocks = flat(p, flat(p, storage).reinterpret(torch.uint8))
    return blocks.narrow(0, 0, min(blocks.numel, ceil_div(math.prod(shape), 2)))


@planner("ocl::bnb_int8_linear_matmul")
def multiply_int8(p: Builder, x: View, weight: View) -> View:
    out = p.empty(_product_sizes(x, weight), torch.int32)
    multiply_integers(p, as_rows(p, out), as_rows(p, x), weight.transpose(0, 1))
    return out


@planner("ocl::bnb_int8_scaled_mm")
def multiply_scaled_int8(
    p: Builder, x: View, weight: View, x_absmax: View, absmax: View, bias: View | None, dtype: torch.dtype | None
) -> View:
    out = p.empty(_product_sizes(x, weight), dtype or torch.float16)
    rows, columns = (matrix := as_rows(p, out)).sizes
    check(out.dtype in FLOATS, f"the result must be floats of 16 or 32 bits, not {dtype}")
    check((x_absmax.numel, absmax.numel) == (rows, columns), "each row of both operands needs one scale")
    check(not bias or bias.sizes == (columns,), f"the bias must have {columns} elements")
    scales = {"x_absmax": reshape(p, x_absmax, (rows, 1)), "absmax": reshape(p, absmax, (columns,))}
    multiply_bytes(p, matrix, as_rows(p, x), weight, "x_absmax * absmax * (1.0f / (127 * 127))", bias, **scales)
    return out


def _product_sizes(x: View, weight: View) -> tuple[int, ...]:
    check(x.dtype == weight.dtype == torch.int8, f"expected int8 operands, not {x.dtype} and {weight.dtype}")
    fits = weight.ndim == 2 and x.sizes[-1:] == weight.sizes[1:]
    check(fits, f"an input of shape {x.sizes} does not fit a weight of shape {weight.sizes}")
    return (*x.sizes[:-1], weight.sizes[0])
