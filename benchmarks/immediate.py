"""How well immediate mode chooses for a problem that it has not seen.

By default it replays the system db, and needs no device: each record is left out in turn, and the choice is among the
candidates that were timed for it. With --layers it times immediate mode's choice against Find's best on the device, for
layers drawn from real models. The user's find-db is neither read nor written.
"""

import argparse
import itertools
import json
import math
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import model_layers
import torch

from torch_ocl.plan import Builder, Settings
from torch_ocl.runtime import builders, devices
from torch_ocl.tuning import modes, ranker, system_db
from torch_ocl.tuning.prebuild import prebuild
from torch_ocl.tuning.problem import parse
from torch_ocl.tuning.records import Candidate, Record
from torch_ocl.tuning.search import Search
from torch_ocl.tuning.task import Task

GOALS = {False: (2, 1.07), True: (2.5, 1.12)}  # the worst ratio and the summed one, by whether the path is portable
LAYERS_AHEAD = 8  # whose programs are being built while one is timed
RETIMINGS, RETIMED_RATIO = 2, 1.2  # so that one noisy timing does not make the worst case
WORST_SHOWN = 10


class Trial(NamedTuple):
    search: Search
    chosen: Candidate
    shortlist: list[Candidate]


class Outcome(NamedTuple):
    layer: int
    family: str
    model: str
    problem: str
    chosen: str
    chosen_ms: float
    best: str
    best_ms: float

    @property
    def ratio(self) -> float:
        return self.chosen_ms / self.best_ms


def times_of_choices(record: Record, others: tuple[Record, ...]) -> tuple[float, ...]:
    """Of the best candidate, the ranker's choice and the estimates' choice."""
    task = Task(Builder(record.device, Settings(precision="highest")), *parse(record.problem), None)
    measured = {timing.candidate: timing.time_ms for timing in task.current(record.timings) if timing.time_ms}
    estimated = ranker.estimated(task)
    rankings = measured, ranker.learned(task, others) or estimated, estimated
    return tuple(measured[min(measured, key=ranking.__getitem__)] for ranking in rankings)


def replay() -> None:
    databases = [list(system_db.load(path).values()) for path in system_db.files()]
    groups = defaultdict(list)
    with tempfile.TemporaryDirectory() as nothing:
        os.environ[system_db.VARIABLE] = nothing
        for records in databases:
            for record in records:
                others = tuple(other for other in records if other is not record)
                groups[record.device.name, record.problem.split()[0]].append(times_of_choices(record, others))
    print("Time of the choice ÷ that of the best: summed, and as a geometric mean.")
    print(f"{'':32}{'problems':>9}{'ranker':>14}{'estimates':>14}")
    for (device, kind), rows in groups.items():
        best, *chosen = zip(*rows, strict=True)
        ratios = (
            f"{sum(times) / sum(best):9.2f}{statistics.geometric_mean(times) / statistics.geometric_mean(best):5.2f}"
            for times in chosen
        )
        print(f"{device + ' ' + kind:32}{len(rows):9}{''.join(ratios)}")


def prepare(layer: model_layers.Drawn, exhaustive: bool) -> list[Trial]:
    """Makes immediate mode's choices, and starts to build. A layer that the system db knows gives none."""
    p = devices.device().builder()
    tasks = [Task(p, *parse(problem.key), None) for problem in layer.problems]
    if any(system_db.get(task.key) for task in tasks):
        return []
    trials = []
    for task in tasks:
        (chosen,) = modes.fitting(task, modes.immediate(task), 1)
        search = Search(task, (), exhaustive)
        trials.append(Trial(search, chosen.candidate, list(dict.fromkeys([chosen.candidate, *search.shortlist()]))))
        prebuild(map(task.plan, trials[-1].shortlist), 0)
    return trials


def measure(trial: Trial) -> tuple[str, float, str, float]:
    """The choice and the best, with their milliseconds. A choice that fails takes for ever."""
    trial.search.run(trial.shortlist)
    times = {timing.candidate: timing.time_ms or math.inf for timing in trial.search.results}
    times.setdefault(trial.chosen, math.inf)
    for _ in range(RETIMINGS):
        best = min(times, key=times.__getitem__)
        if times[trial.chosen] > RETIMED_RATIO * times[best]:
            again = Search(trial.search.task, exhaustive=True)
            again.run([trial.chosen, best])
            for timing in again.results:
                times[timing.candidate] = min(times[timing.candidate], timing.time_ms or math.inf)
    best = min(times, key=times.__getitem__)
    return " ".join(trial.chosen).strip(), times[trial.chosen], " ".join(best).strip(), times[best]


def outcomes(arguments: argparse.Namespace) -> Iterator[Outcome]:
    deadline = time.monotonic() + arguments.seconds
    layers = (
        model_layers.read(arguments.list)
        if arguments.list
        else model_layers.drawn(arguments.seed, 1e9 * arguments.gflop)
    )
    prepared = ((layer, trials) for layer in layers if (trials := prepare(layer, arguments.exhaustive)))
    current, ahead = itertools.tee(itertools.islice(prepared, arguments.layers))
    for _ in range(LAYERS_AHEAD if devices.device().programs.pool else 0):
        next(ahead, None)
    for number, (layer, trials) in enumerate(current):
        next(ahead, None)
        for trial in trials:
            if time.monotonic() > deadline:
                return
            try:
                yield Outcome(number, layer.family, layer.model, trial.search.task.key.problem, *measure(trial))
            except torch.OutOfMemoryError:
                print(f"no memory for {trial.search.task.key.problem}")


def report(rows: list[Outcome], is_portable: bool) -> None:
    worst_goal, summed_goal = GOALS[is_portable]
    print(f"Time of the choice ÷ that of Find's best, on {torch.ocl.get_device_name()}.")
    print(f"{'':12}{'layers':>8}{'problems':>10}{'summed':>8}{'mean':>8}{'worst':>8}{f'over {worst_goal}':>10}")
    families = {family: [row for row in rows if row.family == family] for family in sorted({r.family for r in rows})}
    for name, own in (families | {"all": rows}).items():
        ratios = [row.ratio for row in own]
        summed = sum(row.chosen_ms for row in own) / sum(row.best_ms for row in own)
        print(
            f"{name:12}{len({row.layer for row in own}):8}{len(own):10}{summed:8.2f}"
            f"{statistics.geometric_mean(ratios):8.2f}{max(ratios):8.2f}{sum(r > worst_goal for r in ratios):10}"
        )
    print(f"The mean is geometric. The goal, over 500 layers: summed {summed_goal}, worst {worst_goal}. The worst:")
    for row in sorted(rows, key=lambda row: -row.ratio)[:WORST_SHOWN]:
        print(f"{row.ratio:6.2f}  {row.model}: {row.problem}")
        print(f"{'':8}{row.chosen}: {row.chosen_ms:g} ms; {row.best}: {row.best_ms:g} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, help="how many to time, each forward and in both gradients")
    parser.add_argument("--portable", action="store_true", help="mask a vendor's own instructions, and use no db")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after these, and report what is done")
    parser.add_argument("--processes", type=int, help="that build programs")
    parser.add_argument("--exhaustive", action="store_true", help="compare with the best of every config")
    parser.add_argument("--list", type=Path, help="layers that model_layers.py has drawn, which saves a minute")
    model_layers.add_arguments(parser)
    parser.add_argument("--output", type=Path, default=os.devnull, help="gets a line of JSON for each problem")
    arguments = parser.parse_args()
    if not arguments.layers:
        return replay()
    with tempfile.TemporaryDirectory() as nothing, arguments.output.open("w", encoding="utf-8") as output:
        os.environ["PYTORCH_OCL_DB_DIR"] = nothing
        if arguments.portable:
            limits = filter(None, [os.environ.get("PYTORCH_OCL_LIMITS"), "matrix_units=none,ptx=0"])
            os.environ.update({system_db.VARIABLE: nothing, "PYTORCH_OCL_LIMITS": ",".join(limits)})
        if arguments.processes is not None:
            os.environ[builders.VARIABLE] = str(arguments.processes)
        rows = []
        for row in outcomes(arguments):
            rows.append(row)
            print(json.dumps(row._asdict()), file=output, flush=True)
    return report(rows, arguments.portable) if rows else print("No layer was timed.")


if __name__ == "__main__":
    main()
