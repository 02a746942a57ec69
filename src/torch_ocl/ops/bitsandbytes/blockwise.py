"""Quantises a flattened tensor to 4 or 8 bits, in blocks that each have their largest magnitude as a scale."""

import itertools

import numpy as np
import torch

from torch_ocl.gemm.packed.bitsandbytes_formats import CODES_4BIT
from torch_ocl.kernels.copy import contiguous, to_dtype
from torch_ocl.kernels.reduction import reduce_elements
from torch_ocl.kernels.reduction.reducers import extremes
from torch_ocl.ops.packed.checks import FLOATS
from torch_ocl.plan import Builder, Divisor, Kernel, View, planner
from torch_ocl.plan.layout import ceil_div


@planner("ocl::bnb_quantize_4bit")
def quantise_4bit(p: Builder, x: View, block_size: int, kind: str, storage: torch.dtype) -> tuple[View, View]:
    check(kind in CODES_4BIT, f"quant_type must be 'nf4' or 'fp4', not {kind!r}")
    check(block_size % 2 == 0, "blocksize must be even")
    codes = CODES_4BIT[kind]
    order = tuple(sorted(range(16), key=codes.__getitem__))
    bounds = tuple(float(np.float32((codes[low] + codes[high]) / 2)) for low, high in itertools.pairwise(order))
    x = flat(p, x)
    absmax = _absmax(p, x, block_size)
    out = p.empty((ceil_div(x.numel, 2 * storage.itemsize), 1), storage)
    blocks = {"absmax": absmax, "block_size": Divisor(block_size), "whole_blocks": x.numel // block_size}
    kernel = Kernel("ops/bitsandbytes/quantise_4bit.cl", ORDER=order, BOUNDS=bounds)
    packed = out.reinterpret(torch.uint8)
    p.launch_each(kernel, packed.numel, out=packed, x=x, size=x.numel, **blocks)
    return out, absmax


@planner("ocl::bnb_quantize_blockwise")
def quantise_8bit(p: Builder, x: View, code: View, block_size: int) -> tuple[View, View]:
    out = p.empty(x.sizes, torch.uint8)
    x = flat(p, x)
    absmax = _absmax(p, x, block_size)
    blocks = {"absmax": absmax, "block_size": Divisor(block_size), "whole_blocks": x.numel // block_size}
    kernel = Kernel("ops/bitsandbytes/quantise_8bit.cl")
    p.launch_each(kernel, x.numel, out=out, x=x, code=code_table(p, code), **blocks)
    return out, absmax


@planner("ocl::bnb_dequantize_blockwise")
def dequantise_8bit(p: Builder, x: View, absmax: View, code: View, block_size: int, dtype: torch.dtype) -> View:
    check(x.dtype == torch.uint8 and dtype in FLOATS, "expected uint8 codes, and a result of 16 or 32 bits")
    out = p.empty(x.sizes, dtype)
    blocks = {"absmax": block_scales(p, absmax, x.numel, block_size), "block_size": Divisor(block_size)}
    kernel = Kernel("ops/bitsandbytes/dequantise_8bit.cl")
    p.launch_each(kernel, x.numel, out=out, x=flat(p, x), code=code_table(p, code), **blocks)
    return out


def flat(p: Builder, x: View) -> View:
    return contiguous(p, x).view((x.numel,))


def code_table(p: Builder, code: View) -> View:
    check(code.numel == 256, f"the code must have 256 entries, not {code.numel}")
    return flat(p, to_dtype(p, code, torch.float32))


def block_scales(p: Builder, absmax: View, size: int, block_size: int) -> View:
    check(block_size > 0, f"blocksize must be positive, not {block_size}")
    blocks = ceil_div(size, block_size)
    check(absmax.numel >= blocks, f"{size} values in blocks of {block_size} need {blocks} scales, not {absmax.numel}")
    return flat(p, absmax)


def check(condition: bool, message: str) -> None:
    """In place of `require`, whose rerun on the CPU would have bitsandbytes read out of bounds."""
    if not condition:
        raise ValueError(f"bitsandbytes on ocl: {message}")


def _absmax(p: Builder, x: View, block_size: int) -> View:
    check(x.dtype in FLOATS, f"only floats of 16 or 32 bits can be quantised, not {x.dtype}")
    check(block_size > 0, f"blocksize must be positive, not {block_size}")
    whole, rest = divmod(x.numel, block_size)
    absmax = p.empty((whole + bool(rest),), torch.float32)
    for first, count, size, floor in ((0, whole, block_size, "0"), (whole, int(rest > 0), rest, "1e-38f")):
        if count:
            blocks = x.narrow(0, first * block_size, count * size).view((count, size))
            out = absmax.narrow(0, first, count).unsqueeze(1)
            report = f"out = a.largest < {floor} ? {floor} : a.largest;"
            reduce_elements(p, extremes(x.dtype, largest="fabs(x)"), x.dtype, [1], {"x": blocks}, {"out": out}, report)
    return absmax
