"""`torch-ocl devices --bench`: a device's rates, and each solver's speed on a few problems."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.cli import output
from torch_ocl.cli.bench.problems import CASES, Case
from torch_ocl.runtime import devices, measurement, rates
from torch_ocl.tuning.problem_list import task_of
from torch_ocl.tuning.records import Candidate
from torch_ocl.tuning.search import Search
from torch_ocl.tuning.task import Task

RUN_SECONDS = 0.02  # of a problem at the device's full rate
LONGEST_MS = 3000  # a solver that is estimated to take longer is not timed
CONFIGS = 2  # of each solver, the most promising
_DIGITS = {"time_ms": 3, "estimated_ms": 3, "gflops": 1}


@dataclass(frozen=True)
class Row:
    kind: str
    dtype: str
    size: str
    problem: str
    solver: str
    config: str
    result: str  # ok, failed, too slow or no memory
    estimated_ms: float
    time_ms: float | None = None
    gflops: float | None = None


def bench(device: devices.Device) -> dict[str, Any]:
    expected = rates.fixed(device.hardware)
    report: dict[str, Any] = {"device": f"ocl:{device.index}", "expected": expected._asdict()}
    try:
        measured = measurement.measure(device.context, device.hardware)
    except measurement.MeasurementError as error:
        return report | {"error": str(error), "timings": []}
    if device.is_measured:
        rates.store(device.hardware, measured)
    with torch.accelerator.device_index(device.index):
        cases = output.progress(CASES, f"Timing ocl:{device.index}", len(CASES))
        rows = [vars(row) for case in cases for row in _rows(case, measured.flops * RUN_SECONDS)]
    return report | {"measured": measured._asdict(), "timings": rows}


def has_failed(report: dict[str, Any]) -> bool:
    return "error" in report or any(row["result"] == "failed" for row in report["timings"])


def print_report(report: dict[str, Any]) -> None:
    if "error" in report:
        print(f"{report['device']} could not be measured: {report['error']}")
        return
    figures = (("fp32 multiply-adds, GFLOP/s", "flops"), ("memory, GB/s", "bandwidth"))
    output.print_table(
        (report["device"], "measured", "expected"),
        ([name, *(f"{report[of][key] / 1e9:,.1f}" for of in ("measured", "expected"))] for name, key in figures),
    )
    print()
    output.print_table(
        ("problem", "dtype", "size", "solver", "config", "result", "ms", "estimated ms", "GFLOP/s"),
        (
            [row[field] for field in ("kind", "dtype", "size", "solver", "config", "result")]
            + [row[field] and f"{row[field]:,.{digits}f}" for field, digits in _DIGITS.items()]
            for row in report["timings"]
        ),
    )


def _rows(case: Case, affordable_flops: float) -> Iterator[Row]:
    """For the largest size that is affordable and fits the memory. Every result is checked as Find checks it."""
    sizes = [size for size in case.sizes if size.flops <= affordable_flops] or case.sizes[:1]
    for size in reversed(sizes):
        try:
            task = task_of(size.problem)
        except ValueError:
            continue
        for candidate, result, time_ms in _time_solvers(task):
            gflops = size.flops / time_ms / 1e6 if time_ms else None
            posed = (task.problem.kind, case.dtype, size.label, task.key.problem)
            yield Row(*posed, *candidate, result, task.estimate(candidate), time_ms, gflops)
        return


def _time_solvers(task: Task) -> Iterator[tuple[Candidate, str, float | None]]:
    search = Search(task, exhaustive=True, affordable_ms=math.inf)
    ranked = sorted(search.predictions, key=search.predictions.__getitem__)
    chosen = [own for name in task.solvers for own in [each for each in ranked if each.solver == name][:CONFIGS]]
    affordable = [candidate for candidate in chosen if task.estimate(candidate) <= LONGEST_MS]
    with suppress(torch.OutOfMemoryError):  # the rows say so
        search.run(affordable)
    for candidate in chosen:
        timing = search.timings.get(candidate)
        if timing and timing.time_ms:
            yield candidate, "ok", timing.time_ms
        elif timing or not task.plan(candidate):
            yield candidate, "failed", None
        else:
            yield candidate, "no memory" if candidate in affordable else "too slow", None
