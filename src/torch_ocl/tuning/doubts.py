"""Find without being asked: for costly problems that recur, where immediate mode is unsure of its choice.

A call that poses such a problem may first time one candidate. With the last, the ranking goes to the find-db.
"""

import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from torch_ocl.plan import Builder, Settings
from torch_ocl.runtime import devices, settings
from torch_ocl.runtime.environment import log
from torch_ocl.runtime.native import core
from torch_ocl.tuning import controls, modes, ranker, user_db
from torch_ocl.tuning.modes import Option
from torch_ocl.tuning.prebuild import prebuild
from torch_ocl.tuning.records import Candidate
from torch_ocl.tuning.search import Search
from torch_ocl.tuning.solver import Solver
from torch_ocl.tuning.task import Task

COSTLY_MS = 1.0  # counting a call takes the host some 20 microseconds
FEWEST_CALLS, LEAST_SECONDS = 10, 0.25  # that a problem must have taken before it is timed
SHARE_OF_RUN, SHARE_OF_PROBLEM = 0.05, 0.5  # the most that timing may take
BUILD_SECONDS, RUNS = 1.0, 5  # what timing one candidate is expected to take
SHARE_OF_FREE_MEMORY = 0.5

clock = time.monotonic


class Budget:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.spent = 0.0
        self._began = clock()

    def affords(self, seconds: float) -> bool:
        return self.spent + seconds <= SHARE_OF_RUN * (clock() - self._began)


budget = Budget()


class Doubt:
    """One problem's calls, and its search so far."""

    def __init__(self, task: Task, chosen: Option) -> None:
        self.is_open = True
        self.has_new_choice = False
        self._task, self._chosen, self._time_ms = task, chosen.candidate, chosen.time_ms
        self._calls, self._next_turn, self._spent = 0, FEWEST_CALLS, 0.0
        self._search: Search | None = None
        self._untimed = [chosen.candidate]

    def count_call(self) -> None:
        self._calls += 1
        is_free = self._is_due() and may_time(settings.current()) and not core.is_capturing()
        if is_free and budget.lock.acquire(blocking=False):
            try:
                core.call_unrecorded(self._take_turn)
            finally:
                budget.lock.release()

    def _is_due(self) -> bool:
        if not self.is_open or self._calls < self._next_turn:
            return False
        has_earned_it = self._calls * self._time_ms / 1e3 >= LEAST_SECONDS + self._spent / SHARE_OF_PROBLEM
        next_ms = self._search.predictions[self._untimed[0]] if self._search else self._time_ms
        return has_earned_it and budget.affords(BUILD_SECONDS + RUNS * next_ms / 1e3)

    def _take_turn(self) -> None:
        if not self.is_open:  # another thread has just closed it
            return
        if not self._has_room(self._untimed[0]):
            self._next_turn = 2 * self._calls
            return
        torch.accelerator.synchronize(self._task.device_index)  # a failure of the user's own work is theirs to see
        began = clock()
        try:
            self._time_next()
        except torch.OutOfMemoryError:
            self._next_turn = 2 * self._calls
        except Exception as error:  # nobody asked, so nobody's program may fail for it
            log.info("gave up timing %s: %r", self._task.key.problem, error)
            self.is_open = False
        finally:
            self._spent += (seconds := clock() - began)
            budget.spent += seconds

    @property
    def _reference(self) -> Candidate | None:
        """The fastest so far."""
        timed = (timing.candidate for timing in (self._search.results if self._search else ()) if timing.time_ms)
        return next(filter(self._task.fits, timed), None)

    def _has_room(self, candidate: Candidate) -> bool:
        task = self._task
        assert task.device_index is not None
        tensors = (*task.scratch.tensors, task.scratch.result)  # the checker keeps a second result
        workspace = max(task.needs(candidate), task.needs(self._reference or candidate))
        needed = sum(tensor.span * tensor.dtype.itemsize for tensor in tensors) + workspace
        return needed <= SHARE_OF_FREE_MEMORY * devices.free_memory(task.device_index)

    def _time_next(self) -> None:
        task = self._task
        if self._search is None:
            own = user_db.current().get(task.key)
            search = Search(task, own.timings if own else ())
            self._untimed += [other for other in search.shortlist() if other != self._chosen]
            self._search = search
        search = self._search
        search.run(self._untimed[:1], self._reference)
        if (timing := search.timings.get(self._chosen)) and timing.time_ms:
            self._time_ms = timing.time_ms
        if untimed := search.worth_timing(self._untimed[1:]):
            self._untimed = untimed
            prebuild([task.plan(untimed[0])], 0, task.device_index)
            modes.store_timings(search)  # so that a later run goes on from here
            return
        self.is_open = False
        ranked = modes.store_ranking(search)
        self.has_new_choice = bool(ranked) and ranked[0].candidate != self._chosen
        log.debug("timed %s unasked, and %s won", task.key.problem, ranked and ranked[0].candidate.solver)


_known: weakref.WeakValueDictionary[tuple[Any, ...], Doubt] = weakref.WeakValueDictionary()  # routes keep them alive


def may_time(current: Settings) -> bool:
    """Any find mode is the user's own decision. So is a workspace limit, and a profile must show only their work."""
    is_restricted = current.deterministic or current.workspace_limit is not None or current.included_keys
    return not (is_restricted or controls.finds_in_models(current))


def about(p: Builder, task: Task, solvers: Sequence[Solver[Any]], chosen: Option) -> Doubt | None:
    """What an op's choice leaves open, if that may be worth timing."""
    is_guess = chosen.source in modes.PREDICTED and task.has_choice and task.problem.dtype.is_floating_point
    if not is_guess or max(chosen.time_ms, task.estimate(chosen.candidate)) < COSTLY_MS:
        return None
    if p.device_index is None or p.settings.revision is not None or not may_time(p.settings):
        return None
    if task.only or not task.has_usual_timings or ranker.is_sure(task, chosen.candidate, user_db.current().recent()):
        return None
    on_scratch = Task(p, task.problem, solvers, task.workspace)
    return _known.setdefault((p.device_index, task.key), Doubt(on_scratch, chosen))
