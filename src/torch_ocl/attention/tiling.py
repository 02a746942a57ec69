"""A kernel's back end, and the sizes of its blocks and tiles."""

from dataclasses import dataclass
from typing import Literal

from torch_ocl.attention.problem import Attention

MOST_STATISTICS = 4


@dataclass(frozen=True)
class Tiling:
    """blocks.cl draws the sizes, and each back end's template explains its own fields."""

    backend: Literal["vectors", "tiles", "matrix"]
    head: int
    block: int
    tile: int
    items: int = 1
    members: int = 0
    is_lean: bool = False  # it spends a few instructions to save many registers
    instruction: str = ""
    planes: int = 0
    stages: int = 0
    is_split_before: bool = False  # fp32 operands are split by a launch of their own, not as they are loaded
    registers: int = 0  # a limit for each work-item, so that more groups run at once

    @property
    def joins_gradients(self) -> bool:
        """Whether the registers hold the key's and the value's gradients together."""
        return self.backend != "matrix" or self.head * self.block <= 64 * self.items

    def local_bytes(self, outer_tensors: int) -> int:
        if self.backend != "matrix":
            return 4 * (self.block * max(self.tile, 4 * self.members) + self.tile * 4 * self.members)
        rows = outer_tensors * self.block + self.stages * 2 * self.tile
        statistics = self.stages * MOST_STATISTICS * self.tile * 4
        return rows * self.head * 2 * self.planes + statistics + (1024 if self.instruction == "wgmma" else 0)


def padded_head(problem: Attention, smallest: int) -> int:
    return max(smallest, 1 << (problem.widest - 1).bit_length())
