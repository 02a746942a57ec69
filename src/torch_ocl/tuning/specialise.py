"""Builds specialised to a shape: a solver's kernels with their integer arguments as constants."""

from dataclasses import replace
from typing import Any

from torch_ocl.plan import Builder, Divisor, Kernel, Launch
from torch_ocl.tuning.solver import Config, Problem, Solver

FLAG = "specialised"  # in a config
MOST_PROGRAMS = 6  # a plan in many pieces would take a build for each


class Specialised(Solver[Problem]):
    def __init__(self, solver: Solver[Problem]) -> None:
        self.solver, self.name, self.version = solver, solver.name, solver.version

    def applies(self, p: Builder, problem: Problem) -> bool:
        return self.solver.applies(p, problem)

    def estimate(self, p: Builder, problem: Problem, config: Config) -> float:
        return self.solver.estimate(p, problem, _plain(config))

    def plan(self, p: Builder, problem: Problem, config: Config, operands: Any) -> None:
        first = len(p.launches)
        self.solver.plan(p, problem, _plain(config), operands)
        fixed = [_with_constants(launch) for launch in p.launches[first:]]
        if len({launch.kernel for launch in fixed}) <= MOST_PROGRAMS:
            p.launches[first:] = fixed


def _plain(config: Config) -> Config:
    return {name: value for name, value in config.items() if name != FLAG}


def _with_constants(launch: Launch) -> Launch:
    declarations = ((name, _declaration(name, value)) for name, value in launch.arguments.items())
    constants = dict(launch.kernel.constants) | {"fixed_arguments": tuple(pair for pair in declarations if pair[1])}
    return replace(launch, kernel=Kernel(launch.kernel.template, **constants))


def _declaration(name: str, value: Any) -> str | None:
    is_array = isinstance(value, tuple | list)
    items = value if is_array else [value]
    if not items or not isinstance(items[0], int | Divisor):
        return None
    kind = "divisor_t" if isinstance(items[0], Divisor) else "index_t"
    literals = ", ".join(map(_literal, items))
    return f"const {kind} {name}[] = {{{literals}}}" if is_array else f"const {kind} {name} = {literals}"


def _literal(value: int | Divisor) -> str:
    if isinstance(value, Divisor):
        multiplier, shift = value.multiplier_and_shift
        return f"{{.value = {max(value.value, 1)}, .multiplier = {multiplier}u, .shift = {shift}u}}"
    return str(int(value))
