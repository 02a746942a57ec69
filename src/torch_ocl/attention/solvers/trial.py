"""The trial of one of attention's kernels on matrix units. It takes instructions that a plain product does not."""

import functools
import math
from dataclasses import replace

from torch_ocl.attention.solvers.base import BlockSolver
from torch_ocl.attention.solvers.plain import Tiles
from torch_ocl.attention.tunable import Problem
from torch_ocl.plan import Builder, Settings
from torch_ocl.runtime import devices
from torch_ocl.runtime.compiler import compile_plan
from torch_ocl.tuning import timer
from torch_ocl.tuning.checker import Checker
from torch_ocl.tuning.task import Task

HEADS, LENGTH = 16, 1000  # enough to fill a GPU, and no multiple of a tile


def speedup(solver: BlockSolver, like: Problem, head: int, settings: Settings, index: int) -> float:
    """Over the portable solver. Raises WrongResult if the results differ anywhere, and float64 finds fault."""
    sizes = {"batch": 1, "heads": HEADS, "key_heads": HEADS, "queries": LENGTH, "keys": LENGTH}
    problem = replace(like, **sizes, head_size=head, value_size=head, is_causal=False, has_bias=False)  # type: ignore[arg-type]
    device, solvers = devices.device(index), (Tiles(), solver)
    p = Builder(device.capabilities, replace(settings, emulate_passes=False), device_index=index)
    task = Task(p, problem, solvers, None)
    checker, times = Checker(task), list[float]()
    for timed in solvers:
        plan = task.plan(min((each for each in task.configs if each.solver == timed.name), key=task.estimate))
        assert plan is not None
        run = functools.partial(compile_plan(plan, device, timed.name).run, index, checker.tensors, [], None)
        checker.check(run)
        times.append(timer.milliseconds(run, index, min(times, default=math.inf)))
    return times[0] / times[1]
