"""Chooses each kernel's back end and the sizes of its blocks and tiles."""

from dataclasses import dataclass
from typing import Literal

import torch

from torch_ocl import targets
from torch_ocl.attention.problem import Attention
from torch_ocl.gemm import precision
from torch_ocl.gemm.backends import MMA, WGMMA
from torch_ocl.plan import Builder, Declined
from torch_ocl.plan.layout import round_up

Role = Literal["forward", "query_gradient", "key_gradient"]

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
    instruction: str = ""
    planes: int = 0
    stages: int = 0
    is_split_before: bool = False  # fp32 operands are split by a launch of their own, not as they are loaded
    registers: int = 0  # a limit for each work-item, so that more groups run at once

    def local_bytes(self, outer_tensors: int) -> int:
        if self.backend != "matrix":
            return 4 * (self.block * max(self.tile, 4 * self.members) + self.tile * 4 * self.members)
        rows = outer_tensors * self.block + self.stages * 2 * self.tile
        statistics = self.stages * MOST_STATISTICS * self.tile * 4
        return rows * self.head * 2 * self.planes + statistics + (1024 if self.instruction == "wgmma" else 0)


# Each is (block, tile, stages, registers), for the forward pass and then the two gradients. Measured on an H100.
_WGMMA_16_BITS = {
    64: ((64, 64, 2, 128), (64, 64, 2, 128), (64, 64, 2, 168)),
    128: ((64, 64, 2, 168), (64, 64, 2, 0), (64, 64, 2, 0)),
    256: ((128, 64, 2, 0), (128, 32, 2, 0), (128, 32, 2, 0)),
}
_WGMMA_16_BITS_WITH_BIAS = _WGMMA_16_BITS | {64: ((64, 64, 2, 128), (64, 32, 2, 128), (64, 32, 2, 128))}
_WGMMA_FP32 = {
    64: ((64, 64, 1, 168), (64, 64, 1, 0), (64, 64, 1, 0)),
    128: ((128, 64, 1, 0), (64, 64, 1, 0), (64, 64, 1, 0)),
}
# (block, tile, stages). The first that fits local memory runs.
_MMA = ((64, 64, 2), (64, 32, 2), (64, 32, 1), (64, 16, 1), (32, 32, 1), (32, 16, 1))
# By head size: (block, tile, items, members).
_TILES = {
    32: (128, 32, 256, 8),
    64: (64, 64, 256, 16),
    128: (64, 64, 256, 16),
    256: (32, 64, 256, 16),
    512: (16, 64, 256, 16),
}
_WIDE_TILES = {64: (64, 64, 128, 16)}  # these need some 200 registers for each work-item
_ROLES: tuple[Role, ...] = ("forward", "query_gradient", "key_gradient")


def choose(p: Builder, problem: Attention, role: Role) -> Tiling:
    """Both gradients get the same back end, since they share their operands."""
    if p.device.is_gpu and (tiling := _matrix(p, problem, role)):
        return tiling
    if precision.must_split(p.settings, problem.dtype):
        raise Declined("only matrix products emulate passes")
    return _tiles(p, problem) if p.device.is_gpu else _vectors(problem)


def padded_head(problem: Attention, smallest: int) -> int:
    return max(smallest, 1 << (problem.widest - 1).bit_length())


def _matrix(p: Builder, problem: Attention, role: Role) -> Tiling | None:
    unit = targets.matrix_unit(p.device)
    if unit is None:
        return None
    head, is_fp32 = padded_head(problem, 64), problem.dtype == torch.float32
    planes = precision.planes(p.settings, problem.dtype)

    def tiling(instruction: str, block: int, tile: int, stages: int, registers: int = 0) -> Tiling:
        items = block // 16 * unit.lanes
        return Tiling("matrix", head, block, tile, items, 0, instruction, planes, stages, head > 64, registers)

    measured = _WGMMA_FP32 if is_fp32 else _WGMMA_16_BITS_WITH_BIAS if problem.has_bias else _WGMMA_16_BITS
    if (
        p.device.matrix_units == "wgmma"
        and head in measured
        and (p.device.emulates_units or WGMMA.applies(p, torch.bfloat16))
    ):
        return tiling("wgmma", *measured[head][_ROLES.index(role)])
    # Most cards before Hopper multiply bf16 less than six times as fast as fp32.
    if head > 128 or planes == 3 or not MMA.applies(p, torch.bfloat16):
        return None
    candidates, outer_tensors = (tiling("mma", *sizes) for sizes in _MMA), 1 if role == "forward" else 2
    whole = (candidate for candidate in candidates if candidate.items % 64 == 0)  # loaders take eight rows at once
    return next((fit for fit in whole if fit.local_bytes(outer_tensors) <= p.device.local_memory), None)


def _tiles(p: Builder, problem: Attention) -> Tiling:
    head = padded_head(problem, 32)
    block, tile, items, members = (_TILES | _WIDE_TILES if p.device.registers >= 200 else _TILES)[head]
    shrink = items // min(items, p.device.group_size)
    tiling = Tiling("tiles", head, block // shrink, tile, items // shrink, members)
    # The layout of local memory needs eight teams.
    if tiling.items < 8 * members or tiling.local_bytes(1) > p.device.local_memory:
        raise Declined("fused attention needs 128 work-items and 32 KB of local memory")
    return tiling


def _vectors(problem: Attention) -> Tiling:
    return Tiling("vectors", round_up(problem.widest, 16 if problem.widest <= 128 else 64), block=48, tile=32)
