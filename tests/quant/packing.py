"""Random packed weights, with the values that the gguf package gives them."""

import functools
import math

import gguf
import numpy as np
import torch

from torch_ocl import quant
from torch_ocl.gemm.packed import gguf_formats

GGUF_FORMATS = [format.name for format in gguf_formats.FORMATS]


def random_blocks(format, count):
    """Any bytes at all, so scales may be subnormal, infinite or NaN. With them, their values."""
    kind = gguf.GGMLQuantizationType[format.upper()]
    blocks = np.random.default_rng(0).integers(256, size=(count, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    with np.errstate(all="ignore"):
        return torch.from_numpy(blocks), torch.from_numpy(gguf.dequantize(blocks, kind))


@functools.cache
def _ordinary_blocks(format):
    blocks, values = random_blocks(format, 8192)
    largest = values.abs().amax(1)
    is_ordinary = (largest > 0.02) & (largest < 0.5)
    return blocks[is_ordinary], values[is_ordinary]


def random_weight(format, *shape, offset=0):
    """On the device, `offset` bytes into its buffer. With it, its values in float64."""
    blocks, values = _ordinary_blocks(format)
    chosen = torch.randint(len(blocks), (math.prod(shape) // values.shape[1],))
    padded = torch.cat([blocks.new_zeros(offset), blocks[chosen].flatten()]).to("ocl")
    return quant.PackedWeight(padded[offset:], format, shape), values[chosen].view(shape).double()
