"""Spares a new size the estimates of solvers that lose by far on its rounded problem.

That problem is ranked once for all the sizes that round to it, so no choice depends on the order of calls.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch_ocl.plan import Builder, Capabilities, Settings
from torch_ocl.tuning import ranker, system_db, user_db
from torch_ocl.tuning.problem import Tunable
from torch_ocl.tuning.records import Candidate, Record
from torch_ocl.tuning.solver import Solver
from torch_ocl.tuning.task import Task

MARGIN = 1.5  # over the best solver's time


def contenders(task: Task) -> list[Candidate] | None:
    """None if every candidate is to be ranked."""
    rounded, is_learned = task.problem.rounded(), task.problem.dtype.is_floating_point
    if rounded == task.problem or task.only or task.settings.deterministic or not is_learned:
        return None
    find_losers = _remembering(user_db.current().recent(), system_db.folder())
    losers = find_losers(task.device, task.settings, rounded, tuple(task.offered.values()))
    return [candidate for name in task.offered if name not in losers for candidate in task.configs_of(name)]


@functools.lru_cache(maxsize=1)
def _remembering(own_records: tuple[Record, ...], _system_folder: Path) -> Callable[..., frozenset[str]]:
    """New records change the predictions, and so start a new memory."""
    return functools.lru_cache(maxsize=4096)(functools.partial(_losers, own_records))


def _losers(
    own_records: tuple[Record, ...],
    device: Capabilities,
    settings: Settings,
    problem: Tunable,
    solvers: tuple[Solver[Any], ...],
) -> frozenset[str]:
    task = Task(Builder(device, settings), problem, solvers, None)
    times = ranker.learned(task, own_records) or ranker.estimated(task)
    limit = MARGIN * min(times.values(), default=0)
    close = {candidate.solver for candidate, time_ms in times.items() if time_ms <= limit}
    return frozenset(candidate.solver for candidate in times) - close
