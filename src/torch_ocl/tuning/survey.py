"""Searches many problems at once, for a system db. It neither reads nor writes the user's."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence

import torch

from torch_ocl.plan import Plan
from torch_ocl.tuning.prebuild import prebuild
from torch_ocl.tuning.records import Ranking, Record
from torch_ocl.tuning.search import Search
from torch_ocl.tuning.task import Task

AFFORDABLE_MS = 1


def survey(tasks: Sequence[Task], exhaustive: bool, seconds: float) -> Iterator[Record]:
    """A record for each task whose solvers all had room, until the time is up."""
    deadline = time.monotonic() + seconds
    searches = [Search(task, (), exhaustive, AFFORDABLE_MS) for task in tasks]
    prebuild(plans_of(searches), None if seconds == math.inf else seconds / 2)
    for search in searches:
        if time.monotonic() > deadline:
            return
        task = search.task
        try:
            search.run(search.shortlist())
        except torch.OutOfMemoryError:
            continue
        if search.results and not task.shortfalls:
            yield task.record(search.results, Ranking(search.results, task.versions, exhaustive))


def plans_of(searches: Iterable[Search]) -> Iterator[Plan | None]:
    return (search.task.plan(candidate) for search in searches for candidate in search.shortlist())
