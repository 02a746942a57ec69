"""GGUF's block types."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from torch_ocl.gemm.packed.formats import Format

_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _decode_on_cpu(name: str, blocks: torch.Tensor, shape: Sequence[int], *_: Any) -> torch.Tensor:
    import gguf

    if not blocks.numel():
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    rows = blocks.contiguous().view(*shape[:-1], -1).numpy()
    return torch.from_numpy(gguf.dequantize(rows, gguf.GGMLQuantizationType[name.upper()]))


def _format(name: str, block_weights: int, block_bytes: int, **fields: Any) -> Format:
    on_cpu = functools.partial(_decode_on_cpu, name)
    return Format(name, "gemm/packed/gguf_formats.cl", block_weights, block_bytes, decode_on_cpu=on_cpu, **fields)


FORMATS = (
    _format("q4_0", 32, 18),
    _format("q4_1", 32, 20, has_offset=True),
    _format("q5_0", 32, 22),
    _format("q5_1", 32, 24, has_offset=True),
    _format("q8_0", 32, 34),
    _format("q2_k", 256, 84, has_offset=True),
    _format("q3_k", 256, 110),
    _format("q4_k", 256, 144, has_offset=True),
    _format("q5_k", 256, 176, has_offset=True),
    _format("q6_k", 256, 210),
    _format("iq4_nl", 32, 18, table=_NON_LINEAR),
    _format("iq4_xs", 256, 136, table=_NON_LINEAR),
    _format("mxfp4", 32, 17, table=_TWICE_E2M1),
)
