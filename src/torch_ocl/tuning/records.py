"""What a find-db holds, and its form in JSON. Records hold only measured facts, so they outlast any heuristic."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple

from torch_ocl import targets
from torch_ocl.plan import Capabilities
from torch_ocl.tuning import format1

FORMAT = 2
_MASKABLE_TARGETS = {name for name, target in targets.TARGETS.items() if target.isa_name}


class FindDbWarning(UserWarning):
    """The find-db cannot be read or written as it is. Work goes on without it."""


class Candidate(NamedTuple):
    solver: str
    config: str  # such as "rows=64 splits=2"


class Timing(NamedTuple):
    solver: str
    version: int
    config: str
    time_ms: float | None  # None: it failed
    workspace: int

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.solver, self.config)


class Key(NamedTuple):
    device: str
    driver: str
    problem: str
    precision: str


@dataclass(frozen=True)
class Ranking:
    """The outcome of one whole search."""

    timings: tuple[Timing, ...]
    solvers: tuple[tuple[str, int], ...]  # the name and version of each that applied, timed or not
    exhaustive: bool = False


@dataclass(frozen=True, eq=False)
class Record:
    device: Capabilities
    problem: str
    precision: str
    timings: tuple[Timing, ...] = ()  # from every search, whole or not
    ranking: Ranking | None = None

    @property
    def key(self) -> Key:
        return Key(device_key(self.device), self.device.driver, self.problem, self.precision)

    def over(self, older: Record | None) -> Record:
        """This record, with whatever only the older one has."""
        if older is None:
            return self
        newest = {(timing.candidate, timing.version): timing for timing in (*older.timings, *self.timings)}
        return replace(self, timings=fastest_first(newest.values()), ranking=self.ranking or older.ranking)


def by_key(oldest_first: Iterable[Record]) -> dict[Key, Record]:
    merged: dict[Key, Record] = {}
    for record in oldest_first:
        merged[record.key] = record.over(merged.get(record.key))
    return merged


def fastest_first(timings: Iterable[Timing]) -> tuple[Timing, ...]:
    return tuple(sorted(timings, key=lambda timing: (timing.time_ms or math.inf, timing.candidate)))


def device_key(device: Capabilities) -> str:
    """The name, and each capability that a mask or a setup can change and a solver can see.

    Where no mask reaches the instruction set, it follows from the name. Matrix units then come and go with their
    trials, like any solver, and a ranking lists the solvers that it knew.
    """
    matrix_units = "emulated_" * device.emulates_units + device.matrix_units
    is_maskable = device.emulates_units or device.target in _MASKABLE_TARGETS
    instructions = f"matrix_units={matrix_units} isa={device.isa} " if is_maskable else ""
    return (
        f"{device.name} ({device.kind} units={device.compute_units} {instructions}"
        f"work_group={device.work_group} local_memory={device.local_memory})"
    )


def header_to_json(device: Capabilities) -> dict[str, Any]:
    return {"format": FORMAT, "device": asdict(device)}


def header_from_json(header: Mapping[str, Any]) -> Capabilities:
    if _checked(header["format"], int) > FORMAT:
        raise ValueError(f"its format is {header['format']!s:.20}, and this release reads up to {FORMAT}")
    given = _checked(header["device"], dict)
    known = (field for field in fields(Capabilities) if field.name in given)
    device = Capabilities(**{field.name: _checked(given[field.name], type(field.default)) for field in known})
    return format1.migrated(device, _checked(given.get(format1.ISA_FIELD, 0), int)) if header["format"] < 2 else device


def body_to_json(record: Record) -> dict[str, Any]:
    body: dict[str, Any] = {"problem": record.problem, "precision": record.precision, "timings": record.timings}
    if ranking := record.ranking:
        body["ranking"] = {"solvers": dict(ranking.solvers), "exhaustive": ranking.exhaustive}
        if ranking.timings != record.timings:
            body["ranking"]["timings"] = ranking.timings
    return body


def body_from_json(body: Mapping[str, Any], device: Capabilities) -> Record:
    """Raises one of MALFORMED for anything that body_to_json could not have written."""
    timings = tuple(map(_timing, body["timings"]))
    ranking = None
    if given := body.get("ranking"):
        ranked = tuple(map(_timing, given["timings"])) if "timings" in given else timings
        solvers = tuple((name, _checked(version, int)) for name, version in given["solvers"].items())
        ranking = Ranking(ranked, solvers, _checked(given["exhaustive"], bool))
    return Record(device, _checked(body["problem"], str), _checked(body["precision"], str), timings, ranking)


MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


def _timing(values: Any) -> Timing:
    solver, version, config, time_ms, workspace = values
    has_types = (type(solver), type(version), type(config), type(workspace)) == (str, int, str, int)
    if not has_types or not (time_ms is None or 0 < time_ms <= sys.float_info.max):
        raise ValueError(f"{values!r:.100} is not a timing")
    return Timing(solver, version, config, time_ms, workspace)


def _checked(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{value!r:.100} is not of type {kind.__name__}")
    return value
