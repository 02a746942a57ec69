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
        most_rows = min(MOST_SUMS * members // head, p.device.registers // ROW_REGISTERS)
        row_counts = [rows for rows in (8, 4, 2, 1) if rows <= most_rows][:2]
        configs: list[Config] = [
            {"block": items // members * rows, "items": items}
            for items, rows in itertools.product((p.device.group_size, p.device.group_size // 2), row_counts)
            if items >= 8 * members  # the layout of local memory needs eight teams
        ]
        room = min(p.device.local_memory, TILES_LOCAL_BYTES)
        return [config for config in configs if self.tiling(p, problem, config).local_bytes(1) <= room]

    def tiling(self, p: Builder, problem: Problem, config: Config) -> Tiling:
        head, members = _head_and_members(problem)
        return Tiling("tiles", head, config["block"], 4 * members, config["items"], members)

    def cycles(self, p: Builder, problem: Problem, tiling: Tiling) -> float:
        """More rows share each read of local memory, but leave fewer work-items to hide the softmax's waits.

        The rate is a modest GPU's.
        """
        rows = tiling.block * tiling.members // tiling.items
        return (tiling.head * (1 + 2 / rows + 12 / tiling.block) + 3 * rows) / 32


def _head_and_members(problem: Problem) -> tuple[int, int]:
    head = padded_head(problem, 32)
    return head, min(16, head // 4)
