"""Products with quantised weights, which stay packed in memory and are decoded where they are used."""

from torch_ocl.gemm.packed import bitsandbytes_formats, gguf_formats
from torch_ocl.gemm.packed.expansion import expand, gather_rows
from torch_ocl.gemm.packed.formats import FORMATS, Format, Packed, find_format, register
from torch_ocl.gemm.packed.products import experts_gradient, experts_product, linear, linear_gradient
from torch_ocl.gemm.packed.thin import applies as is_thin

__all__ = [
    "FORMATS",
    "Format",
    "Packed",
    "expand",
    "experts_gradient",
    "experts_product",
    "find_format",
    "gather_rows",
    "is_thin",
    "linear",
    "linear_gradient",
    "register",
]

register(*gguf_formats.FORMATS, *bitsandbytes_formats.FORMATS)
