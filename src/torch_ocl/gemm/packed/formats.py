"""The record of a weight format, and a packed weight as planners see it. decoding.cl describes a format's function."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from torch_ocl.plan import Divisor, View

CHUNK = 32  # neighbouring weights that a decoding function gives, in two runs
RUN = 16  # neighbouring weights that share a scale and an offset


@dataclass(frozen=True)
class Format:
    """Blocks follow each other over the flattened weight, with no gaps."""

    name: str
    template: str  # its path in the package; it defines `decode_<name>`
    block_weights: int  # a multiple of CHUNK
    block_bytes: int
    has_offset: bool = False
    table: tuple[float, ...] = ()  # the 16 values for `looked_up`
    sides: tuple[str, ...] = ()  # the names of other tensors that the function reads, which it gets contiguous
    scalars: tuple[str, ...] = ()  # the names of its positive integers, which it gets as divisors
    may_straddle: bool = False  # rows may begin within a block, and the last block may be cut short
    # Both take (blocks, shape, sides, scalars). The first raises ValueError if the sides do not fit the shape. It may
    # get views or tensors. The second gives float32 weights on the CPU.
    check: Callable[..., None] | None = field(default=None, compare=False, repr=False)
    decode_on_cpu: Callable[..., torch.Tensor] | None = field(default=None, compare=False, repr=False)

    @property
    def has_byte_table(self) -> bool:
        return all(isinstance(value, int) and -128 <= value < 128 for value in self.table)

    def bytes_for(self, weights: int) -> int:
        return (weights * self.block_bytes + self.block_weights - 1) // self.block_weights


FORMATS: dict[str, Format] = {}


def register(*formats: Format) -> None:
    for format in formats:
        assert format.name not in FORMATS and format.block_weights % CHUNK == 0 and len(format.table) in (0, 16)
        FORMATS[format.name] = format


def find_format(name: str) -> Format:
    if name not in FORMATS:
        raise ValueError(f"{name!r} is not a known weight format. These are: {', '.join(FORMATS)}")
    return FORMATS[name]


@dataclass(frozen=True)
class Packed:
    """A matrix, or a stack of them. Its tensors are contiguous."""

    blocks: View
    format: Format
    shape: Sequence[int]
    sides: Sequence[View] = ()
    scalars: Sequence[int] = ()

    @property
    def rows(self) -> int:
        """Of one matrix."""
        return self.shape[-2]

    @property
    def columns(self) -> int:
        return self.shape[-1]

    @property
    def is_ragged(self) -> bool:
        """Whether rows begin within blocks."""
        return self.columns % self.format.block_weights != 0

    @property
    def constants(self) -> dict[str, Any]:
        """For decoding.cl."""
        alignment = math.gcd(self.blocks.alignment, self.format.block_bytes)
        return {"FORMAT": self.format, "ALIGNMENT": alignment, "is_ragged": self.is_ragged, "CODECS": ("float16",)}

    def arguments(self, prefix: str = "") -> dict[str, Any]:
        sides = zip(self.format.sides, self.sides, strict=True)
        scalars = zip(self.format.scalars, map(Divisor, self.scalars), strict=True)
        return {prefix + name: value for name, value in (("blocks", self.blocks), *sides, *scalars)}
