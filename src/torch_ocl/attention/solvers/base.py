"""What attention's solvers share. They differ only in their tilings, and in what a score costs."""

from abc import abstractmethod

from torch_ocl.attention.blocks import launch_blocks
from torch_ocl.attention.operands import arguments, split
from torch_ocl.attention.tiling import Tiling
from torch_ocl.attention.tunable import Operands, Problem
from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS
from torch_ocl.plan import Builder
from torch_ocl.tuning.solver import Config, Solver

_PRODUCTS = {"forward": 2, "query_gradient": 3, "key_gradient": 4}


class BlockSolver(Solver[Problem]):
    @abstractmethod
    def tiling(self, p: Builder, problem: Problem, config: Config) -> Tiling: ...

    @abstractmethod
    def cycles(self, p: Builder, problem: Problem, tiling: Tiling) -> float:
        """What a multiprocessor spends on one score of one product."""

    def estimate(self, p: Builder, problem: Problem, config: Config) -> float:
        """Lengths scale all configs alike, so that a new length picks a program that is already built."""
        scores = problem.batch * problem.heads * problem.queries * problem.keys / (2 if problem.is_causal else 1)
        cycles = scores * _PRODUCTS[problem.role] * self.cycles(p, problem, self.tiling(p, problem, config))
        return LAUNCH_SECONDS + cycles / (p.device.multiprocessors * p.device.cycles_per_second)

    def for_few_biases(self, p: Builder, problem: Problem, config: Config) -> Config:
        """The config to use in its place, where most tiles read no bias."""
        return config

    def plan(self, p: Builder, problem: Problem, config: Config, operands: Operands) -> None:
        tiling = self.tiling(p, problem, config)
        # The builder remembers planes, so the two gradients split each operand once, whichever solvers they get.
        common = arguments(**{name: split(p, tensor, tiling) for name, tensor in operands.factors.items()})
        parts = [operands.unsplit]
        if problem.role == "key_gradient" and not tiling.joins_gradients:
            parts = [{**operands.unsplit, omitted: None} for omitted in ("grad_value", "grad_key")]
        for unsplit in parts:
            launch_blocks(p, problem, tiling, **common, **arguments(**unsplit), **operands.others)
