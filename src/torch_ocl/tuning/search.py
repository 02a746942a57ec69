"""Times a task's candidates: the promising ones first, and none that is hopeless."""

import functools
import math
from collections.abc import Iterable

import torch

from torch_ocl.runtime import devices
from torch_ocl.runtime.compiler import compile_plan
from torch_ocl.runtime.environment import log
from torch_ocl.tuning import ranker, system_db, timer
from torch_ocl.tuning.checker import Checker
from torch_ocl.tuning.prebuild import prebuild
from torch_ocl.tuning.records import Candidate, Timing, fastest_first
from torch_ocl.tuning.task import Task

CONFIGS_FOR_EACH_SOLVER, LEANEST_CONFIGS = 4, 2
# A config may cost a build, so a solver's later ones are timed only if predicted within this ratio of the best of all.
KNOWN_REACH, UNKNOWN_REACH = 1.3, 4  # on a device that the system db describes, and on any other
SPECIALISED_CANDIDATES = 2
HOPELESS_RATIO = 20  # of a prediction to a rival's time
BUDGET_MS = 2000  # for one run of each candidate of a problem, unless the search is exhaustive


class Search:
    def __init__(
        self, task: Task, known: Iterable[Timing] = (), exhaustive: bool = False, affordable_ms: float = 20
    ) -> None:
        self.task = task
        self.exhaustive = exhaustive
        self.affordable_ms = affordable_ms  # a candidate predicted to be this quick is timed, however poor
        self.timings = {timing.candidate: timing for timing in task.current(known)}
        self.fresh: set[Candidate] = set()  # timed by this search

    @functools.cached_property
    def learned(self) -> dict[Candidate, float] | None:
        """Never from the user's db, so that the same candidates are tried whatever was searched before."""
        return ranker.learned(self.task)

    @functools.cached_property
    def predictions(self) -> dict[Candidate, float]:
        return self.learned or ranker.estimated(self.task)

    @property
    def results(self) -> tuple[Timing, ...]:
        return fastest_first(self.timings.values())

    def shortlist(self) -> list[Candidate]:
        """Each solver's most promising configs, and the best of its leanest, for when workspace is short."""
        ordered = list(filter(self.task.plan, sorted(self.predictions, key=self.predictions.__getitem__)))
        if self.exhaustive:
            return ordered
        chosen = set()
        is_known = self.learned and system_db.describes(self.task.device)
        reach = (KNOWN_REACH if is_known else UNKNOWN_REACH) * min(self.predictions.values(), default=0)
        for name in self.task.solvers:
            own = [candidate for candidate in ordered if candidate.solver == name]
            for best in (own[:CONFIGS_FOR_EACH_SOLVER], sorted(own, key=self.task.needs)[:LEANEST_CONFIGS]):
                chosen |= {*best[:1], *(candidate for candidate in best if self.predictions[candidate] <= reach)}
        return [candidate for candidate in ordered if candidate in chosen]

    def specialised_shortlist(self) -> list[Candidate]:
        timed = (timing.candidate for timing in self.results if timing.time_ms)
        usable = [candidate for candidate in timed if candidate in self.predictions and self.task.fits(candidate)]
        return list(map(self.task.specialised, usable[:SPECIALISED_CANDIDATES]))

    def worth_timing(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Those that fit, have no timing yet, and are not hopeless."""
        wanted = [candidate for candidate in candidates if self.task.fits(candidate) and candidate not in self.timings]
        return list(filter(self._is_worth_timing, wanted))

    def run(self, candidates: Iterable[Candidate], reference: Candidate | None = None) -> None:
        """`reference` was timed earlier, and runs first so that there is a result to compare with in full."""
        wanted = self.worth_timing(candidates)
        if not wanted:
            return
        device = devices.device(self.task.device_index)
        prebuild(map(self.task.plan, wanted), 0, device.index)
        torch.accelerator.synchronize(device.index)  # a failure of the user's own work must not be put on a solver
        checker = Checker(self.task)
        accepted: list[Candidate] = []
        if reference and (plan := self.task.plan(reference)):
            compiled = compile_plan(plan, device, reference.solver)
            checker.check(lambda: compiled.run(device.index, checker.tensors, [], None))
            accepted.append(reference)
        for candidate in wanted:
            if self._is_worth_timing(candidate):
                self._time(candidate, device, checker, accepted)

    def _rival_ms(self, candidate: Candidate) -> float:
        """The best time of any that can run wherever this candidate can."""
        needed = self.task.needs(candidate)
        rivals = (rival for rival in self.timings.values() if self.task.is_allowed(rival.candidate))
        return min((rival.time_ms for rival in rivals if rival.time_ms and rival.workspace <= needed), default=math.inf)

    def _is_worth_timing(self, candidate: Candidate) -> bool:
        rival_ms = self._rival_ms(candidate)
        if rival_ms == math.inf or candidate not in self.predictions:
            return True
        if self.predictions[candidate] > max(self.affordable_ms, HOPELESS_RATIO * rival_ms):
            return False
        return self.exhaustive or sum(timing.time_ms or 0 for timing in self.timings.values()) < BUDGET_MS

    def _time(self, candidate: Candidate, device: devices.Device, checker: Checker, accepted: list[Candidate]) -> None:
        task, plan, needed = self.task, self.task.plan(candidate), self.task.needs(candidate)
        assert plan is not None
        time_ms = None
        try:
            compiled = compile_plan(plan, device, candidate.solver)

            def run() -> None:
                compiled.run(device.index, checker.tensors, [], None)

            if not checker.check(run):
                self._discredit(accepted, candidate)
            time_ms = timer.milliseconds(run, device.index, self._rival_ms(candidate))
            accepted.append(candidate)
            log.debug("timed %s at %g ms for %s", " ".join(candidate).strip(), time_ms, task.key.problem)
        except torch.OutOfMemoryError:  # it may well fit another time
            task.shortfalls[candidate.solver] = needed
            return
        except Exception as error:
            task.drop(candidate, error)
        version = task.solvers[candidate.solver].version
        self.timings[candidate] = Timing(candidate.solver, version, candidate.config, time_ms, needed)
        self.fresh.add(candidate)

    def _discredit(self, accepted: list[Candidate], witness: Candidate) -> None:
        while accepted:
            candidate = accepted.pop()
            self.task.drop(candidate, f"it gave a wrong element, which {witness.solver} got right")
            self.timings[candidate] = self.timings[candidate]._replace(time_ms=None)
            self.fresh.add(candidate)
