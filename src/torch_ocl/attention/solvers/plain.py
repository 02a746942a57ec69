"""The solvers that need no matrix units."""

import itertools

from torch_ocl.attention.solvers.base import BlockSolver
from torch_ocl.attention.tiling import Tiling, padded_head
from torch_ocl.attention.tunable import Problem
from torch_ocl.gemm.precision import must_split
from torch_ocl.plan import Builder
from torch_ocl.plan.layout import round_up
from torch_ocl.tuning.solver import Config

STACK_FLOATS = 80 * 512  # in a block and a tile, of which a CPU's work-item keeps several
TILES_LOCAL_BYTES = 32 << 10  # with more, a multiprocessor would often hold only one group
MOST_SUMS = 32  # of one result in a work-item; the key's gradient has two
ROW_REGISTERS = 24  # what each of a work-item's rows takes at least
SWIZZLED_TEAMS = 8  # the fewest that local memory's layout takes, unless the tiling is lean
AMPLE_REGISTERS = 255  # with fewer, tilings are lean
WIDE_TILE_REGISTERS = 128  # with fewer, a tile has only 32 rows
LEAN_FIXED_REGISTERS = 56  # what a lean tiling takes beside its rows


class Vectors(BlockSolver):
    name = "attention_vectors"

    def applies(self, p: Builder, problem: Problem) -> bool:
        return not p.device.is_gpu and not must_split(p.settings, problem.dtype)

    def configs(self, p: Builder, problem: Problem) -> list[Config]:
        sizes = itertools.product((24, 48, 96), (32, 64))  # a block is whole patches of three vectors
        return [
            {"block": block, "tile": tile} for block, tile in sizes if (block + tile) * problem.widest <= STACK_FLOATS
        ]

    def tiling(self, p: Builder, problem: Problem, config: Config) -> Tiling:
        head = round_up(problem.widest, 16 if problem.widest <= 128 else 64)
        return Tiling("vectors", head, config["block"], config["tile"])

    def cycles(self, p: Builder, problem: Problem, tiling: Tiling) -> float:
        """A block shares each tile's fetch and a tile each pass over the sums, but their scores crowd the cache."""
        overhead = 6 / tiling.block + 4 / tiling.tile + tiling.block * tiling.tile / 12288
        return tiling.head * (1 + overhead) / 12


class Tiles(BlockSolver):
    name = "attention_tiles"

    def applies(self, p: Builder, problem: Problem) -> bool:
        return p.device.is_gpu and not must_split(p.settings, problem.dtype)

    def configs(self, p: Builder, problem: Problem) -> list[Config]:
        head, members = _head_and_members(problem)
        if _is_lean(p, members):
            most_rows = (p.device.most_registers - LEAN_FIXED_REGISTERS) // _lean_row_registers(problem)
            row_counts = [rows for rows in (4, 3, 2, 1) if rows <= max(most_rows, 1)]
            fewest_items = max(members, min(p.device.group_size, 64))  # a whole wave
        else:
            most_rows = min(MOST_SUMS * members // head, p.device.registers // ROW_REGISTERS)
            row_counts = [rows for rows in (8, 4, 2, 1) if rows <= most_rows]
            fewest_items = SWIZZLED_TEAMS * members
        configs: list[Config] = [
            {"block": items // members * rows, "items": items}
            for items, rows in itertools.product((p.device.group_size, p.device.group_size // 2), row_counts[:2])
            if items >= fewest_items
        ]
        room = min(p.device.local_memory, TILES_LOCAL_BYTES)
        return [config for config in configs if self.tiling(p, problem, config).local_bytes(1) <= room]

    def tiling(self, p: Builder, problem: Problem, config: Config) -> Tiling:
        head, members = _head_and_members(problem)
        tile = 4 * members if p.device.most_registers >= WIDE_TILE_REGISTERS else 32
        return Tiling("tiles", head, config["block"], tile, config["items"], members, _is_lean(p, members))

    def cycles(self, p: Builder, problem: Problem, tiling: Tiling) -> float:
        """More rows share each read of local memory, but leave fewer work-items to hide the softmax's waits.

        The rate is a modest GPU's.
        """
        rows = tiling.block * tiling.members // tiling.items
        return (tiling.head * (1 + 2 / rows + 12 / tiling.block) + 3 * rows) / 32


def _head_and_members(problem: Problem) -> tuple[int, int]:
    head = padded_head(problem, 32)
    return head, min(16, head // 4)


def _is_lean(p: Builder, members: int) -> bool:
    return p.device.most_registers < AMPLE_REGISTERS or p.device.group_size < SWIZZLED_TEAMS * members


def _lean_row_registers(problem: Problem) -> int:
    """Fitted to AMD's, Intel's and Mesa's compilers. The forward pass has room for biases where slopes would be."""
    head, members = _head_and_members(problem)
    sums = head // members * (2 if problem.role == "key_gradient" else 1)
    return sums + (16 if problem.has_bias and problem.role != "forward" else 12)
