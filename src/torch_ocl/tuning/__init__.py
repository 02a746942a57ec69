"""Chooses among solvers, for any problem that has several."""

from collections.abc import Sequence

from torch_ocl.plan import Builder
from torch_ocl.tuning.solver import Config, Problem, Solver


def choose(p: Builder, problem: Problem, solvers: Sequence[Solver[Problem]]) -> tuple[Solver[Problem], Config]:
    applicable = [solver for solver in solvers if solver.applies(p, problem)]
    candidates = [(solver, config) for solver in applicable for config in solver.configs(p, problem)]
    return min(candidates, key=lambda candidate: candidate[0].estimate(p, problem, candidate[1]))
