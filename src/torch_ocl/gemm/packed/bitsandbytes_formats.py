"""bitsandbytes' weights: NF4 and FP4, whose scales may be quantised in turn, and LLM.int8's rows."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_ocl.gemm.packed.formats import CHUNK, Format

_TEMPLATE = "gemm/packed/bitsandbytes_formats.cl"
_NESTED_BLOCK = 256

_FP4_MAGNITUDES = [float(np.float32(value / 12)) for value in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
CODES_4BIT = {
    "nf4": (
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
        *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
        *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    ),
    "fp4": (*_FP4_MAGNITUDES, *(0 - value for value in _FP4_MAGNITUDES)),  # both zeros are positive
}


def weight_4bit(
    blocks: Any, kind: str, shape: Sequence[int], block_size: int, absmax: Any, *nesting: Any
) -> tuple[Any, str, Sequence[int], list[Any], list[int]]:
    """A packed weight's arguments, from gemm_4bit's. `nesting` is its absmax_8bit, absmax_code and absmax_offset."""
    if kind not in CODES_4BIT or block_size < 1 or block_size % CHUNK:
        raise ValueError(f"expected quant_type nf4 or fp4 in blocks of a multiple of {CHUNK}: {kind!r}, {block_size}")
    if not nesting or nesting[0] is None:
        return blocks, kind, shape, [absmax], [block_size // CHUNK]
    if any(tensor is None for tensor in nesting):
        raise ValueError("absmax_8bit needs absmax_code and absmax_offset")
    return blocks, f"{kind}_nested", shape, [nesting[0], absmax, *nesting[1:]], [block_size // CHUNK]


def _check_side(name: str, side: Any, count: int, dtype: torch.dtype | None = None) -> None:
    """Any float will do, unless a dtype is given."""
    given = side.numel() if isinstance(side, Tensor) else side.numel
    if given < count or not (side.dtype == dtype if dtype else side.dtype.is_floating_point):
        raise ValueError(f"the weight's {name} must be {count} of {dtype or 'a float'}, not {given} of {side.dtype}")


def _check_4bit(_: Any, shape: Sequence[int], sides: Sequence[Any], scalars: Sequence[int]) -> None:
    blocks = (math.prod(shape) + CHUNK * scalars[0] - 1) // (CHUNK * scalars[0])
    if len(sides) == 1:
        _check_side("absmax", sides[0], blocks)
        return
    _check_side("quantised absmax", sides[0], blocks, torch.uint8)
    _check_side("nested absmax", sides[1], (blocks + _NESTED_BLOCK - 1) // _NESTED_BLOCK)
    _check_side("nested code", sides[2], 256)
    _check_side("nested offset", sides[3], 1)


def _decode_4bit(kind: str, blocks: Tensor, shape: Sequence[int], sides: Sequence[Tensor], scalars: Any) -> Tensor:
    absmax, *nesting = (side.flatten() for side in sides)
    if nesting:
        outer, code, offset = (side.float() for side in nesting)
        absmax = code[absmax.int()] * outer.repeat_interleave(_NESTED_BLOCK)[: len(absmax)] + offset[0]
    count, pairs = math.prod(shape), blocks.flatten()
    codes = torch.stack([pairs >> 4, pairs & 15], 1).flatten()[:count]
    values = torch.tensor(CODES_4BIT[kind], dtype=torch.float32, device="cpu")[codes.int()]
    return (values * absmax.float().repeat_interleave(CHUNK * scalars[0])[:count]).view(*shape)


def _format_4bit(kind: str, is_nested: bool) -> Format:
    return Format(
        kind + "_nested" * is_nested,
        _TEMPLATE,
        CHUNK,
        CHUNK // 2,
        table=CODES_4BIT[kind],
        sides=("absmax", "outer_absmax", "absmax_code", "absmax_offset") if is_nested else ("absmax",),
        scalars=("scale_chunks",),
        may_straddle=True,
        check=_check_4bit,
        decode_on_cpu=functools.partial(_decode_4bit, kind),
    )


def _check_int8(_: Any, shape: Sequence[int], sides: Sequence[Any], __: Any) -> None:
    _check_side("absmax", sides[0], math.prod(shape[:-1]))


def _decode_int8(blocks: Tensor, shape: Sequence[int], sides: Sequence[Tensor], _: Any) -> Tensor:
    scales = sides[0].flatten()[: math.prod(shape[:-1])].float() * (1 / 127)
    return blocks.view(torch.int8).reshape(*shape) * scales.view(*shape[:-1], 1)


FORMATS = (
    *(_format_4bit(kind, is_nested) for kind in CODES_4BIT for is_nested in (False, True)),
    Format(
        "int8_rows",
        _TEMPLATE,
        CHUNK,
        CHUNK,
        sides=("absmax",),
        may_straddle=True,
        check=_check_int8,
        decode_on_cpu=_decode_int8,
    ),
)
