"""How well immediate mode chooses for a problem that it has not seen. It replays the system db, and needs no device.

Each record is left out in turn. The choice is among the candidates that were timed for it.
"""

import os
import statistics
import tempfile
from collections import defaultdict

from torch_ocl import conv, gemm  # noqa: F401  (they register their kinds of problem)
from torch_ocl.plan import Builder, Settings
from torch_ocl.tuning import ranker, system_db
from torch_ocl.tuning.problem import parse
from torch_ocl.tuning.records import Record
from torch_ocl.tuning.task import Task


def times_of_choices(record: Record, others: tuple[Record, ...]) -> tuple[float, ...]:
    """Of the best candidate, the ranker's choice and the estimates' choice."""
    task = Task(Builder(record.device, Settings(precision="highest")), *parse(record.problem), None)
    measured = {timing.candidate: timing.time_ms for timing in task.current(record.timings) if timing.time_ms}
    estimated = ranker.estimated(task)
    rankings = measured, ranker.learned(task, others) or estimated, estimated
    return tuple(measured[min(measured, key=ranking.__getitem__)] for ranking in rankings)


def main() -> None:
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


if __name__ == "__main__":
    main()
