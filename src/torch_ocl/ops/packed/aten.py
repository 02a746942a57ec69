"""PyTorch's own products of 8-bit and 4-bit operands."""

from collections.abc import Sequence

import torch

from torch_ocl import gemm
from torch_ocl.gemm import Epilogue, packed
from torch_ocl.gemm.packed.aten_formats import FLOAT8, INT8, TILED_INT4
from torch_ocl.gemm.packed.formats import CHUNK
from torch_ocl.kernels.copy import contiguous, copy, fill, reshape, to_dtype
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.ops.packed.checks import FLOATS
from torch_ocl.plan import Builder, Declined, View, planner, require

_TENSOR_WISE, _ROW_WISE = (0,), (1,)  # of torch.nn.functional.ScalingType


@planner("_int_mm")
def int_mm(p: Builder, a: View, b: View) -> View:
    require(a.dtype in (torch.int8, torch.uint8) and b.dtype == torch.int8, "expected 8-bit integers")
    _require_matrices(a, b)
    return multiply_integers(p, p.empty((a.sizes[0], b.sizes[1]), torch.int32), a, b)


def multiply_integers(p: Builder, out: View, a: View, b: View) -> View:
    """The back ends widen each element as they load it, and sum in the result's type."""
    return gemm.matmul(p, out, a, b) if a.sizes[1] else fill(p, out, 0)


@planner("_weight_int8pack_mm")
def int8_weight_mm(p: Builder, x: View, weight: View, scales: View) -> View:
    require(x.dtype in FLOATS and weight.dtype == torch.int8, "expected floats and int8 weights")
    require(x.ndim == weight.ndim == 2 and x.sizes[1] == weight.sizes[1], "expected matrices with rows of one length")
    require(scales.sizes == weight.sizes[:1] and scales.dtype in FLOATS, "each row of weights needs one scale")
    return multiply_bytes(p, p.empty((x.sizes[0], weight.sizes[0]), x.dtype), x, weight, "scale", scale=scales)


@planner("_scaled_mm")
def scaled_mm(
    p: Builder,
    a: View,
    b: View,
    scale_a: View,
    scale_b: View,
    bias: View | None,
    scale_result: View | None,
    dtype: torch.dtype | None,
    _use_fast_accum: bool,
) -> View:
    _require_matrices(a, b)
    (rows, _), (_, columns), dtype = a.sizes, b.sizes, dtype or a.dtype
    if a.dtype not in FLOAT8 or b.dtype not in FLOAT8 or dtype not in (*FLOATS, *FLOAT8):
        raise Declined("it has kernels only for 8-bit floats, with results of up to 32 bits")
    if scale_a.numel == scale_b.numel == 1:
        scale_a, scale_b = scale_a.view(()), scale_b.view(())
    elif (scale_a.sizes, scale_b.sizes) != ((rows, 1), (1, columns)):
        raise Declined("it has kernels only for tensor-wise and row-wise scales")
    if scale_result and dtype in FLOAT8:
        raise Declined("PyTorch's devices do not agree on what scale_result means")
    require(scale_a.dtype == scale_b.dtype == torch.float32, "the scales must be float32")
    require(not bias or bias.numel == columns and bias.dtype in FLOATS, "the bias must have a float for each column")
    out = p.empty((rows, columns), dtype if dtype in FLOATS else torch.float32)
    bias = bias and reshape(p, bias, (columns,))
    multiply_bytes(p, out, a, b.transpose(0, 1), "scale_a * scale_b", bias, scale_a=scale_a, scale_b=scale_b)
    return to_dtype(p, out, dtype)


@planner("_scaled_mm_v2")
def scaled_mm_by_recipe(
    p: Builder,
    a: View,
    b: View,
    scales_a: Sequence[View],
    recipe_a: Sequence[int],
    swizzle_a: Sequence[int],
    scales_b: Sequence[View],
    recipe_b: Sequence[int],
    swizzle_b: Sequence[int],
    bias: View | None,
    dtype: torch.dtype | None,
    contraction: Sequence[int],
    use_fast_accum: bool,
) -> View:
    is_plain = not any((*swizzle_a, *swizzle_b)) and contraction in ((), (1, 0), (-1, -2))
    if not (is_plain and recipe_a == recipe_b in (_TENSOR_WISE, _ROW_WISE)):
        raise Declined("it has kernels only for tensor-wise and row-wise scales")
    require(len(scales_a) == len(scales_b) == 1, "each operand needs one tensor of scales")
    require(recipe_a == _ROW_WISE or scales_a[0].numel == scales_b[0].numel == 1, "a tensor has one scale")
    return scaled_mm(p, a, b, scales_a[0], scales_b[0], bias, None, dtype, use_fast_accum)


def multiply_bytes(
    p: Builder, out: View, x: View, weight: View, factor: str, bias: View | None = None, **scales: View
) -> View:
    """out = x @ weight.T * factor + bias, for a weight of int8 or float8. `factor` is an expression of the scales."""
    if not (out.numel and x.numel):
        return copy(p, out, bias) if bias else fill(p, out, 0)
    if x.dtype not in FLOATS:  # either 16-bit float holds every 8-bit number
        x = copy(p, p.empty(x.sizes, torch.bfloat16 if out.dtype == torch.bfloat16 else torch.float16), x)
    inputs = tuple((name, tensor.expand(out.sizes)) for name, tensor in (scales | {"shift": bias}).items() if tensor)
    epilogue = Epilogue(statements=f"y = y * ({factor}){' + shift' if bias else ''};", inputs=inputs)
    blocks = contiguous(p, weight).reinterpret(torch.uint8)
    packed.linear(p, out, x, packed.Packed(blocks, FLOAT8.get(weight.dtype, INT8), weight.sizes), epilogue)
    return out


@planner("_convert_weight_to_int4pack")
def tile_int4(p: Builder, pairs: View, inner_tiles: int) -> View:
    """Each byte has two weights, of which the high nibble comes first. aten_formats.cl describes the tiles."""
    require(pairs.ndim == 2 and pairs.dtype == torch.uint8, "expected a matrix of uint8")
    require(inner_tiles in (2, 4, 8), "innerKTiles must be 2, 4 or 8")
    rows, columns, chunks = pairs.sizes[0], 2 * pairs.sizes[1], inner_tiles // 2
    is_whole = rows % 8 == 0 and columns % (CHUNK * chunks) == 0
    require(is_whole, f"{rows} x {columns} weights are not whole tiles of 8 x {CHUNK * chunks}")
    tiles = rows // 8, columns // (CHUNK * chunks)
    out = p.empty((*tiles, 32, chunks), torch.int32)
    source = reshape(p, pairs, (tiles[0], 8, tiles[1], chunks, 4, 4)).permute((4, 0, 2, 1, 5, 3))
    nibbles = " | ".join(f"(uint)(b{i} >> 4) << {4 * i} | (uint)(b{i} & 15) << {16 + 4 * i}" for i in range(4))
    inputs = {f"b{i}": source.select(0, i) for i in range(4)}
    map_elements(p, f"out = as_int({nibbles});", torch.int32, {"out": out.view((*tiles, 8, 4, chunks))}, inputs)
    return out


@planner("_weight_int4pack_mm")
def int4_weight_mm(p: Builder, x: View, tiles: View, group_size: int, scales_and_zeros: View) -> View:
    """Each weight is (nibble - 8) * scale + zero."""
    require(x.ndim == 2 and x.dtype in FLOATS, "the input must be a matrix of floats of 16 or 32 bits")
    is_tiled = tiles.dtype == torch.int32 and tiles.sizes[2:] in ((32, 1), (32, 2), (32, 4))
    require(is_tiled, "the weight must come from _convert_weight_to_int4pack")
    rows, row_chunks = 8 * tiles.sizes[0], tiles.sizes[1] * tiles.sizes[3]
    columns = CHUNK * row_chunks
    require(x.sizes[1] == columns, f"the input has rows of {x.sizes[1]}, but the weight of {columns}")
    require(group_size in (32, 64, 128, 256), "qGroupSize must be 32, 64, 128 or 256")
    require(columns % group_size == 0, f"rows of {columns} weights are not whole groups of {group_size}")
    expected = (columns // group_size, rows, 2)
    is_fitting = scales_and_zeros.sizes == expected and scales_and_zeros.dtype in FLOATS
    require(is_fitting, f"qScaleAndZeros must be floats of shape {expected}")
    out = p.empty((x.sizes[0], rows), x.dtype)
    if not (out.numel and x.numel):
        return fill(p, out, 0)
    tiles = contiguous(p, tiles)
    sides = tiles, contiguous(p, scales_and_zeros)
    scalars = rows, row_chunks, tiles.sizes[3], group_size // CHUNK
    weight = packed.Packed(tiles.reinterpret(torch.uint8), TILED_INT4, (rows, columns), sides, scalars)
    packed.linear(p, out, x, weight, Epilogue())
    return out


def _require_matrices(a: View, b: View) -> None:
    require(a.ndim == b.ndim == 2 and a.sizes[1] == b.sizes[0], "expected two matrices whose inner sizes agree")
