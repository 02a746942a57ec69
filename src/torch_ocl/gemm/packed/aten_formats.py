"""The weights of PyTorch's own quantised products. Only planners name these formats."""

from dataclasses import dataclass

from torch_ocl.gemm.packed.formats import CHUNK, Format
from torch_ocl.kernels import float8

_TEMPLATE = "gemm/packed/aten_formats.cl"


@dataclass(frozen=True, kw_only=True)
class _Float8(Format):
    fields: float8.Format


# These have no scales, so that 16-bit floats hold them exactly. The epilogue scales the sums.
INT8 = Format("int8", _TEMPLATE, CHUNK, CHUNK, may_straddle=True)
FLOAT8 = {
    dtype: _Float8("float8", _TEMPLATE, CHUNK, CHUNK, may_straddle=True, fields=fields)
    for dtype, fields in float8.FORMATS.items()
}

# NVIDIA's tiles, so that weights which were packed on CUDA load. A tile mixes 8 rows, so the words come as a side.
TILED_INT4 = Format(
    "tiled_int4",
    _TEMPLATE,
    CHUNK,
    CHUNK // 2,
    has_offset=True,
    sides=("tiles", "scales_and_zeros"),
    scalars=("weight_rows", "row_chunks", "tile_chunks", "group_chunks"),
)
