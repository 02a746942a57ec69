"""Find and immediate mode for one convolution, on the current device."""

import functools
from collections.abc import Iterable

import torch

from torch_ocl.conv.planning import prebuild_gradients
from torch_ocl.conv.problem import Problem
from torch_ocl.conv.solution import Solution
from torch_ocl.conv.solvers import SOLVERS
from torch_ocl.plan import Builder, Declined, Plan
from torch_ocl.runtime import devices, environment
from torch_ocl.runtime.native import core
from torch_ocl.runtime.programs import BuildError
from torch_ocl.tuning import modes
from torch_ocl.tuning.choice import capped_by_free_memory
from torch_ocl.tuning.modes import Option
from torch_ocl.tuning.task import Task


def workspace_size(problem: Problem) -> int:
    """The bytes that let every applicable solver run."""
    task = _task(problem, None)
    return max(map(task.needs, task.candidates), default=0)


def find(
    problem: Problem,
    workspace: int | None = None,
    count: int | None = None,
    mode: str | None = None,
    exhaustive: bool = False,
) -> list[Solution]:
    """The solvers that fit `workspace` bytes, fastest first, timed if the mode and the find-db call for it."""
    task = _task(problem, workspace, count)
    if problem.direction == "forward":
        prebuild_gradients(devices.device().builder(), problem.geometry, will_find=True)
    options = list(modes.find(task, mode, exhaustive))
    if any(option.source == "measured" for option in options):
        core.clear_routes()  # calls that were planned before now choose again
    return _solutions(problem, task, options, count)


def solutions(
    problem: Problem, workspace: int | None = None, count: int | None = None, *, solver: str | None = None
) -> list[Solution]:
    """Immediate mode: like `find`, from the find-db or the heuristics. It never times anything.

    `solver` asks for that one alone, even if Find would pass it over as hopeless.
    """
    task = _task(problem, workspace, count)
    if solver is not None:
        task.only = {environment.match("solver", solver, [known.name for known in SOLVERS])}
    return _solutions(problem, task, modes.immediate(task), count)


def stored(problem: Problem) -> list[Solution] | None:
    """The ranking in the user's find-db, whatever its solvers need, or None."""
    task = _task(problem, None)
    task.workspace, task.only = 1 << 63, set()
    return _solutions(problem, task, modes.stored(task), None) or None


def _task(problem: Problem, workspace: int | None, count: int | None = None) -> Task:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a conv.Problem, not {type(problem).__name__}")
    _check_amount("workspace", workspace, 0)
    _check_amount("count", count, 1)
    p, geometry = devices.device().builder(), problem.geometry
    try:
        p.check_dtype(problem.dtype)
    except Declined as reason:
        raise ValueError(f"{problem.dtype} cannot run: {reason}") from None
    return Task(p, geometry, SOLVERS, capped_by_free_memory(p, geometry, workspace))


def _check_amount(name: str, value: int | None, least: int) -> None:
    if value is not None and (isinstance(value, bool) or not hasattr(value, "__index__")):
        raise TypeError(f"{name} must be a whole number or None, not {value!r}")
    if value is not None and value < least:
        raise ValueError(f"{name} is {value}; it must be at least {least}, or None")


def _solutions(problem: Problem, task: Task, options: Iterable[Option], count: int | None) -> list[Solution]:
    found, device = [], torch.device("ocl", devices.device(task.device_index).index)
    for candidate, time_ms, source in modes.fitting(task, options, count):
        plan, config = task.plan(candidate), dict(task.resolve(candidate)[1])
        assert plan is not None
        planned = plan, task.device, functools.partial(_replan, task, candidate.solver)
        found.append(Solution(candidate.solver, time_ms, plan.workspace, source, config, problem, device, *planned))
    task.warn_of_shortfalls()
    return found


def _replan(task: Task, solver: str, p: Builder) -> Plan:
    """The same solver and precision, on the device as `p` has it."""
    p.settings = task.settings
    lesser = Task(p, task.problem, [task.solvers[solver]], task.workspace)
    lesser.only = set()
    for option in modes.fitting(lesser, modes.by_estimates(lesser), 1):
        if plan := lesser.plan(option.candidate):
            return plan
    raise BuildError(f"The driver allows {solver} only {p.device.work_group} work-items, which is too few for it")
