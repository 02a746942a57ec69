"""What `torch-ocl run --profile` advises. It says only what measurements show by a wide margin."""

import argparse
import bisect
import os
import shlex
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from torch_ocl.dispatch.profile.profiles import OpCall
from torch_ocl.plan import Builder
from torch_ocl.runtime.environment import log
from torch_ocl.tuning import choice, controls, modes
from torch_ocl.tuning.modes import Option
from torch_ocl.tuning.records import Candidate
from torch_ocl.tuning.search import Search
from torch_ocl.tuning.task import Task

FEWEST_CALLS, FEWEST_REPEATS = 1000, 10  # in the run's second half, for it to be a loop worth compiling
HOST_RATIO = 2  # of the host's time to the device's
PAUSE_SECONDS = 1e-3  # anything longer is other work, such as loading data, building or a fallback

LEAST_SHARE, LEAST_SECONDS = 0.1, 0.1  # of the device's time, that tuning must save
POOR_RATIO = 1.5
MOST_SUSPECTS, MOST_RIVALS = 3, 3


class Guess(NamedTuple):
    """A choice that immediate mode made by prediction."""

    task: Task
    candidate: Candidate
    thread: int
    time: float


@contextmanager
def guesses() -> Iterator[list[Guess]]:
    made = []

    def observe(task: Task, chosen: Option) -> None:
        can_be_tuned = task.has_usual_timings and not task.only and task.problem.dtype.is_floating_point
        if chosen.source in modes.PREDICTED and can_be_tuned and len(task.configs) > 1:
            p = Builder(task.device, task.settings, device_index=task.device_index)
            on_scratch = Task(p, task.problem, list(task.solvers.values()), task.workspace)
            made.append(Guess(on_scratch, chosen.candidate, threading.get_native_id(), time.perf_counter()))

    choice.observers.append(observe)
    try:
        yield made
    finally:
        choice.observers.remove(observe)


def advice(calls: Sequence[OpCall], made: Sequence[Guess], arguments: argparse.Namespace) -> str | None:
    if arguments.verify:  # every op has then waited for the CPU
        return None
    return _on_the_host(calls) or _on_solvers(calls, made, _tune_command(arguments))


def _on_the_host(calls: Sequence[OpCall]) -> str | None:
    """The time between ops stands for the host's, since that within them is mostly the profiler's own."""
    steady = calls[len(calls) // 2 :]
    if len(steady) < max(FEWEST_CALLS, FEWEST_REPEATS * len({(call.op, call.shapes) for call in steady})):
        return None
    if any(call.op.startswith(("ocl", "Graph")) for call in steady):  # it is compiled or captured already
        return None
    host = sum(call.seconds_before for call in steady if call.seconds_before < PAUSE_SECONDS)
    spans = (seconds for call in steady for seconds in (call.seconds_before, call.host_seconds))
    pauses, device = sum(seconds for seconds in spans if seconds >= PAUSE_SECONDS), _device_seconds(steady)
    if not 0 < HOST_RATIO * device <= host or pauses > host:
        return None
    return (
        f"The host bounds this script: it takes about {1e6 * host / len(steady):.0f} us to issue an op that the "
        f"device runs in {1e6 * device / len(steady):.1f} us. Compile the model, which fuses ops and replays them:\n"
        "    model = torch.compile(model)"
    )


def _on_solvers(calls: Sequence[OpCall], made: Sequence[Guess], command: str) -> str | None:
    total = _device_seconds(calls)
    least = max(LEAST_SHARE * total, LEAST_SECONDS)
    saved, findings = 0.0, []
    for guess, own_calls in _suspects(calls, made, least):
        try:
            timed = _time_rivals(guess)
        except Exception as error:  # the profile stands without it
            log.info("could not time solvers for %s: %r", guess.task.key.problem, error)
            continue
        if timed and timed[0] >= POOR_RATIO * timed[1]:
            own_ms, best_ms, best = timed
            saved += min(len(own_calls) * own_ms / 1e3, _device_seconds(own_calls)) * (1 - best_ms / own_ms)
            findings.append(
                f"  {guess.task.key.problem}\n    {guess.candidate.solver} takes {own_ms:.3g} ms, "
                f"and {best.solver} {best_ms:.3g} ms"
            )
    if saved < least:
        return None
    heading = f"Better solvers would save {saved / total:.0%} of the device's time:"
    return "\n".join([heading, *findings, "Tune once, and later runs use them:", f"    {command}"])


def _suspects(calls: Sequence[OpCall], made: Sequence[Guess], least: float) -> list[tuple[Guess, list[OpCall]]]:
    """The guesses whose calls took at least `least` seconds, with those calls."""
    alike, by_thread = defaultdict(list), defaultdict(list)
    for call in calls:
        alike[_work(call)].append(call)
        by_thread[call.thread].append(call)
    found: dict[Hashable, tuple[Guess, list[OpCall]]] = {}
    for guess in made:
        own = by_thread[guess.thread]
        position = bisect.bisect_right(own, guess.time, key=lambda call: call.start) - 1
        if position >= 0 and guess.time <= own[position].start + own[position].host_seconds:
            found.setdefault(guess.task.key, (guess, alike[_work(own[position])]))
    costliest = sorted(found.values(), key=lambda pair: -_device_seconds(pair[1]))
    return [pair for pair in costliest[:MOST_SUSPECTS] if _device_seconds(pair[1]) >= least]


def _time_rivals(guess: Guess) -> tuple[float, float, Candidate] | None:
    """The milliseconds of the guess and of the fastest, which it also gives. It stores nothing."""
    task, search = guess.task, Search(guess.task)
    if not all(map(task.fits, task.candidates)) and task.shortfalls:  # Find would then store no ranking
        return None
    best_of_each = {candidate.solver: candidate for candidate in reversed(search.shortlist())}
    best_of_each.pop(guess.candidate.solver, None)
    search.run([guess.candidate, *sorted(best_of_each.values(), key=search.predictions.__getitem__)[:MOST_RIVALS]])
    own = search.timings.get(guess.candidate)
    if not (own and own.time_ms):
        return None
    return own.time_ms, search.results[0].time_ms or own.time_ms, search.results[0].candidate


def _tune_command(arguments: argparse.Namespace) -> str:
    flags = ["--mode", "dynamic_hybrid"] * (controls.mode() == "fast") + ["--as-cuda"] * arguments.as_cuda
    words = ["torch-ocl", "tune", *flags, *["-m"] * arguments.is_module, *arguments.script]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _work(call: OpCall) -> Hashable:
    return call.op, call.shapes, *(id(run.program) for run in call.kernels)


def _device_seconds(calls: Sequence[OpCall]) -> float:
    return sum(run.seconds for call in calls for run in call.kernels)
