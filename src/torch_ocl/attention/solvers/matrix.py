"""The solvers for matrix units. The constants of their cost model follow the fastest tilings on an H100."""

import functools
import itertools
from abc import abstractmethod
from dataclasses import replace

import torch

from torch_ocl import targets
from torch_ocl.attention.solvers.base import BlockSolver
from torch_ocl.attention.solvers.trial import speedup
from torch_ocl.attention.tiling import Tiling, padded_head
from torch_ocl.attention.tunable import Problem
from torch_ocl.gemm import precision
from torch_ocl.gemm.backends import MMA, WGMMA
from torch_ocl.gemm.backends.units import trial_form, unit_of
from torch_ocl.plan import Builder
from torch_ocl.targets.matrix_unit import MatrixUnit
from torch_ocl.tuning import trials
from torch_ocl.tuning.solver import Config

# Of a multiprocessor that has wgmma.
REGISTERS = 64 << 10
LOCAL_BYTES = 227 << 10
MOST_ITEMS = 512  # more at once would leave each too few registers


class MatrixSolver(BlockSolver):
    instruction: str

    @abstractmethod
    def sizes(self, p: Builder) -> tuple[tuple[int, ...], ...]:
        """The blocks, tiles and stages to choose from."""

    @abstractmethod
    def local_memory(self, p: Builder) -> int: ...

    def configs(self, p: Builder, problem: Problem) -> list[Config]:
        configs: list[Config] = []
        for block, tile, stages in itertools.product(*self.sizes(p)):
            config = {"block": block, "tile": tile, "stages": stages}
            tiling = self.tiling(p, problem, config)
            is_whole = tiling.items % 64 == 0 and tiling.items <= p.device.work_group  # loaders take eight rows at once
            if is_whole and tiling.local_bytes(problem.outer_tensors) <= self.local_memory(p):
                configs.append(config)
        return configs

    def tiling(self, p: Builder, problem: Problem, config: Config) -> Tiling:
        head = padded_head(problem, 64)
        return Tiling(
            "matrix",
            head,
            config["block"],
            config["tile"],
            items=config["block"] // 16 * unit_of(p.device).lanes,
            instruction=self.instruction,
            planes=precision.planes(p.settings, problem.dtype),
            stages=config["stages"],
            is_split_before=head > 64 or not unit_of(p.device).copies_in_background,
        )


class Mma(MatrixSolver):
    name, instruction = "attention_mma", "mma"

    def sizes(self, p: Builder) -> tuple[tuple[int, ...], ...]:
        """A second stage gains nothing where its loads must be waited for."""
        if unit_of(p.device).copies_in_background:
            return (32, 64), (16, 32, 64), (1, 2)
        return (64, 128), (16, 32), (1,)

    def applies(self, p: Builder, problem: Problem) -> bool:
        # Most cards without wgmma multiply bf16 less than six times as fast as fp32, which three planes would need.
        gains = padded_head(problem, 64) <= 128 and precision.planes(p.settings, problem.dtype) < 3
        is_offered = gains and not Wgmma().applies(p, problem) and bool(targets.matrix_unit(p.device))
        return is_offered and bool(self.configs(p, problem)) and self.is_proved(p, problem)

    def configs(self, p: Builder, problem: Problem) -> list[Config]:
        unit = unit_of(p.device)
        return [
            config for config in super().configs(p, problem) if _fits(unit, problem, self.tiling(p, problem, config))
        ]

    def is_proved(self, p: Builder, problem: Problem) -> bool:
        if not MMA.applies(p, problem.dtype):
            return False
        head = padded_head(problem, 64)
        subject = f"attention's {problem.role} with heads of {head} on {trial_form(p, problem.dtype)}"
        trial = functools.partial(speedup, _OnTrial(), problem, head, p.settings)
        return not trials.are_needed(p.device) or trials.passes(p, subject, trial)

    def local_memory(self, p: Builder) -> int:
        return p.device.local_memory

    def cycles(self, p: Builder, problem: Problem, tiling: Tiling) -> float:
        """The units of a block share each tile's loads."""
        slowdown = _slowdown(tiling) + 26 / tiling.block
        return _multiply_adds(tiling) * slowdown / (1.4 * p.device.matrix_rate)


class _OnTrial(Mma):
    def is_proved(self, p: Builder, problem: Problem) -> bool:
        return True


class Wgmma(MatrixSolver):
    name, instruction = "attention_wgmma", "wgmma"

    def sizes(self, p: Builder) -> tuple[tuple[int, ...], ...]:
        return (64, 128), (32, 64), (1, 2)

    def applies(self, p: Builder, problem: Problem) -> bool:
        sums_fit = padded_head(problem, 64) <= (128 if problem.dtype == torch.float32 else 256)
        is_offered = sums_fit and p.device.is_gpu and p.device.matrix_units == "wgmma"
        return is_offered and (p.device.emulates_units or WGMMA.applies(p, torch.bfloat16))

    def local_memory(self, p: Builder) -> int:
        return LOCAL_BYTES

    def for_few_biases(self, p: Builder, problem: Problem, config: Config) -> Config:
        plain = replace(problem, has_bias=False)
        return min(self.configs(p, problem), key=lambda other: self.estimate(p, plain, other))

    def tiling(self, p: Builder, problem: Problem, config: Config) -> Tiling:
        """With the register limit that lets most groups run at once, of those that leave room."""
        tiling = super().tiling(p, problem, config)
        needed = _registers(problem, _at_highest(problem, tiling))
        limits = (REGISTERS // (groups * tiling.items) // 8 * 8 for groups in range(MOST_ITEMS // tiling.items, 0, -1))
        return replace(tiling, registers=next((limit for limit in limits if needed <= limit < 256), 0))

    def cycles(self, p: Builder, problem: Problem, tiling: Tiling) -> float:
        ranked = _at_highest(problem, tiling)
        by_memory = LOCAL_BYTES / ranked.local_bytes(problem.outer_tensors)
        groups = min(int(by_memory) or by_memory / 2, REGISTERS // (tiling.items * (tiling.registers or 256)))
        # One warp group multiplies while another takes its softmax. Short products take more to hide a bias's loads.
        wanted = max(2, problem.has_bias * 256 / _multiply_adds(ranked))
        starvation = max(1, wanted / (groups * tiling.block / 64))
        slowdown = _slowdown(ranked) + tiling.block / 400  # a barrier stops the whole block
        return _multiply_adds(tiling) * slowdown * starvation / (2 * p.device.matrix_rate)


def _fits(unit: MatrixUnit, problem: Problem, tiling: Tiling) -> bool:
    """Whether the registers hold the sums, with a tile while it is loaded and with its scores afterwards."""
    results = 2 if problem.role == "key_gradient" and tiling.joins_gradients else 1
    sums, across = results * tiling.head // 16, tiling.tile // 16
    scores, partial_sums = across * (problem.outer_tensors + problem.has_bias), 4 * (tiling.planes > 1)
    in_flight = tiling.planes * tiling.tile * tiling.head // tiling.items
    rescaling = 16 * tiling.planes * (problem.role == "forward")  # compilers copy some of the sums to do it
    multiplying = unit.holds(sums + scores + partial_sums, tiling.planes * across, 1, rescaling)
    return multiplying and unit.holds(sums, 0, 0, in_flight)


def _multiply_adds(tiling: Tiling) -> int:
    return tiling.head * len(precision.passes(tiling.planes))


def _slowdown(tiling: Tiling) -> float:
    """Each tile costs a barrier and a pass over the sums. With one stage, the units also wait for its loads."""
    loads = tiling.planes / len(precision.passes(tiling.planes))
    return 1 + 12 / tiling.tile + (tiling.stages == 1) * loads / 4


def _at_highest(problem: Problem, tiling: Tiling) -> Tiling:
    """The model knows fp32 only in three planes, so the lower levels follow it there."""
    return replace(tiling, planes=3) if problem.dtype == torch.float32 else tiling


def _registers(problem: Problem, tiling: Tiling) -> int:
    """For each work-item. 128 of them share 64 rows."""
    sums = tiling.head // 2 * (2 if problem.role == "key_gradient" and tiling.joins_gradients else 1)
    scores = tiling.tile // 2 * problem.outer_tensors + tiling.tile // 4 * problem.has_bias
    pieces = 32 + (tiling.planes - 1) * tiling.tile // 4 if tiling.planes > 1 else 0  # partial sums and further planes
    addresses = 3 * tiling.head // 8
    return sums + scores + pieces + addresses
