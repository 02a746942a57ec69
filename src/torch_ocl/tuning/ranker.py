"""Predicts times from the nearest measured problems: how far was each candidate's estimate off there?

The estimates know what differs between shapes, such as partly filled tiles. The neighbours correct their scale.
"""

import functools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from torch_ocl.plan import Builder, Capabilities, Settings
from torch_ocl.plan.settings import Precision
from torch_ocl.tuning import system_db
from torch_ocl.tuning.problem import KINDS, parse
from torch_ocl.tuning.records import Candidate, Record, device_key, fastest_first
from torch_ocl.tuning.task import Task

NEIGHBOURS = 8
FARTHEST = 16.0  # in the units of features; a problem beyond it says nothing
NEAR = 2.0  # a problem within it is much the same
OTHER_PRECISION = 3.0  # the distance between precision levels
UNTIMED_CONFIG = math.log(1.15)  # a config that a neighbour's search left out was rarely its best
UNTIMED_SOLVER = math.log(1.2)  # one that no neighbour timed wins only by a clear margin

Errors = dict[Candidate, float]  # log(measured / estimated)


def estimated(task: Task, among: Iterable[Candidate] | None = None) -> dict[Candidate, float]:
    times = {}
    for candidate in task.candidates if among is None else among:
        try:
            times[candidate] = task.estimate(candidate)
        except Exception as error:
            task.drop(candidate, error)
    return times


def learned(
    task: Task, own_records: tuple[Record, ...] = (), among: Iterable[Candidate] | None = None
) -> dict[Candidate, float] | None:
    """Milliseconds for each candidate, from the system db and `own_records`. None if they hold nothing alike."""
    for tables in _tables_by_similarity(task.device, task.problem.kind, own_records):
        if neighbours := _neighbours(task, tables):
            return _corrected(estimated(task, among), neighbours)
    return None


def is_sure(task: Task, candidate: Candidate, own_records: tuple[Record, ...] = ()) -> bool:
    """Whether the candidate's solver has won much the same problem on this device."""
    tables = next(_tables_by_similarity(task.device, task.problem.kind, own_records), [])
    near = (record for table in tables for distance, record in table.nearest(task) if distance <= NEAR)
    rankings = (record.ranking for record in near if device_key(record.device) == task.key.device)
    winners = (timing for ranking in rankings if ranking for timing in fastest_first(ranking.timings)[:1])
    return any(timing.solver == candidate.solver for timing in winners)


class _Table:
    """One device's records of one kind of problem."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = [record for record in records if _features(record.problem)]
        self.features = np.array([_features(record.problem) for record in self.records])
        self.precisions = np.array([record.precision for record in self.records])

    def nearest(self, task: Task) -> list[tuple[float, Record]]:
        if not self.records:
            return []
        squares = np.square(self.features - task.problem.features).sum(1)
        distances = np.sqrt(squares + OTHER_PRECISION**2 * (self.precisions != task.key.precision))
        return [(float(distances[row]), self.records[row]) for row in np.argsort(distances, kind="stable")[:NEIGHBOURS]]


def _tables_by_similarity(device: Capabilities, kind: str, own_records: tuple[Record, ...]) -> Iterator[list[_Table]]:
    """The same device first, then its vendor's, then others of its class. The user's come before the system's."""
    own = _own_tables(own_records, kind)
    files = system_db.files()
    gaps = {other: _differences(device, other) for other in (*own, *files.values()) if other.kind == device.kind}
    for gap in sorted(set(gaps.values())):
        tables = [table for other, table in own.items() if gaps.get(other) == gap]
        yield tables + [_system_table(path, kind) for path, other in files.items() if gaps.get(other) == gap]


def _differences(device: Capabilities, other: Capabilities) -> tuple[bool, ...]:
    return (
        device.name != other.name,
        device.vendor != other.vendor,
        device.matrix_units != other.matrix_units,
        device_key(device) != device_key(other),
    )


@functools.lru_cache(maxsize=4)
def _own_tables(records: tuple[Record, ...], kind: str) -> dict[Capabilities, _Table]:
    by_device = defaultdict(list)
    for record in records:
        if record.problem.startswith(f"{kind} "):
            by_device[record.device].append(record)
    return {device: _Table(group) for device, group in by_device.items()}


@functools.cache
def _system_table(path: Path, kind: str) -> _Table:
    return _Table([record for record in system_db.load(path).values() if record.problem.startswith(f"{kind} ")])


@functools.lru_cache(maxsize=16384)
def _features(key: str) -> tuple[float, ...] | None:
    try:
        return tuple(parse(key)[0].features)
    except (ValueError, ArithmeticError, IndexError):  # written by another release, or by hand
        return None


def _neighbours(task: Task, tables: list[_Table]) -> list[tuple[float, Errors]]:
    """Each one's weight and errors."""
    nearest = sorted((pair for table in tables for pair in table.nearest(task)), key=lambda pair: pair[0])
    versions = tuple((solver.name, solver.version) for solver in KINDS[task.problem.kind][1])
    close = ((distance, _errors(record, versions)) for distance, record in nearest[:NEIGHBOURS] if distance < FARTHEST)
    return [((distance + 0.25) ** -3, errors) for distance, errors in close if errors]


@functools.lru_cache(maxsize=4096)
def _errors(record: Record, _versions: object) -> Errors:
    """Against today's estimates for the device that was measured."""
    problem, solvers = parse(record.problem)
    level, _, emulated = record.precision.partition(" ")
    precision = cast(Precision, level) if level in ("default", "high") else "highest"
    settings = Settings(precision=precision, emulate_passes=bool(emulated))
    task = Task(Builder(record.device, settings), problem, solvers, None)
    task.only = set()
    measured = {timing.candidate: timing.time_ms for timing in task.current(record.timings) if timing.time_ms}
    estimates = estimated(task, filter(measured.__contains__, task.candidates))
    return {timed: math.log(time_ms / estimates[timed]) for timed, time_ms in measured.items() if timed in estimates}


def _corrected(estimates: dict[Candidate, float], neighbours: list[tuple[float, Errors]]) -> dict[Candidate, float]:
    typical = [_by_solver(errors) for _, errors in neighbours]
    medians = [statistics.median(by_solver.values()) for by_solver in typical]
    unknown = statistics.fmean(medians, [weight for weight, _ in neighbours]) + UNTIMED_SOLVER
    times = {}
    for candidate, estimate in estimates.items():
        total = weights = 0.0
        for (weight, errors), by_solver in zip(neighbours, typical, strict=True):
            if candidate.solver in by_solver:
                total += weight * errors.get(candidate, by_solver[candidate.solver] + UNTIMED_CONFIG)
                weights += weight
        times[candidate] = estimate * math.exp(total / weights if weights else unknown)
    return times


def _by_solver(errors: Errors) -> dict[str, float]:
    grouped = defaultdict(list)
    for candidate, error in errors.items():
        grouped[candidate.solver].append(error)
    return {solver: statistics.median(values) for solver, values in grouped.items()}
