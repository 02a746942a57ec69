"""Quantised weights that stay packed on the device."""

from torch_ocl.quant.gguf_files import load_gguf
from torch_ocl.quant.modules import PackedEmbedding, PackedExperts, PackedLinear, PackedModule
from torch_ocl.quant.quantizing import dequantize_, quantize_
from torch_ocl.quant.weights import PackedWeight, embedding, expert_linear, linear

__all__ = [
    "PackedEmbedding",
    "PackedExperts",
    "PackedLinear",
    "PackedModule",
    "PackedWeight",
    "dequantize_",
    "embedding",
    "expert_linear",
    "linear",
    "load_gguf",
    "quantize_",
]
