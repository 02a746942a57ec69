"""Joins many launches of one program into a few, as `cat` and the multi-tensor ops need."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch_ocl.plan import Builder, Divisor, Failure, Kernel, Launch, Number, Scalar, View
from torch_ocl.plan.specs import Memory
from torch_ocl.runtime.parameters import NARROW_INDEX_LIMIT, magnitude

# A program takes a fixed number of jobs, and spare ones get no work. Each costs the host the binding of its buffers.
FEW_JOBS, MOST_JOBS = 4, 32


@contextmanager
def batched(p: Builder, flag: View | None = None) -> Iterator[None]:
    """Joins those of the block's launches that run one program and do not depend on each other.

    They must be `batchable_kernel`s. Any of them may set `flag`, in any order.
    """
    start = len(p.launches)
    yield
    launches = p.launches[start:]
    alike = defaultdict(list)
    for launch, stage, program in zip(launches, _stages(launches, flag), _programs(launches), strict=True):
        alike[stage, program].append(launch)
    in_order = (alike[key] for key in sorted(alike, key=lambda key: key[0]))
    p.launches[start:] = [joined for jobs in in_order for joined in _join_all(jobs, p.device.argument_bytes)]


class _Accesses:
    """Ranges of one memory's bytes, each with the last stage that uses it."""

    def __init__(self) -> None:
        self._stages: dict[tuple[int, int], int] = {}
        self._ranges: list[tuple[int, int]] = []  # sorted
        self._longest = 0

    def add(self, start: int, stop: int, stage: int) -> None:
        if (start, stop) not in self._stages:
            bisect.insort(self._ranges, (start, stop))
            self._longest = max(self._longest, stop - start)
        self._stages[start, stop] = max(stage, self._stages.get((start, stop), 0))

    def last_stage(self, start: int, stop: int, only_at_start: bool) -> int:
        """Of the ranges that overlap this one, or -1."""
        lowest, highest = (start, start + 1) if only_at_start else (start - self._longest + 1, stop)
        near = self._ranges[bisect.bisect_left(self._ranges, (lowest,)) : bisect.bisect_left(self._ranges, (highest,))]
        return max([self._stages[other] for other in near if other[1] > start], default=-1) if near else -1


_READ, _WRITE, _WRITE_WITH_GAPS = range(3)


def _stages(launches: Sequence[Launch], flag: View | None) -> Iterator[int]:
    """For each launch, the length of the longest chain of launches that it depends on."""
    shared = _shared_memories(launches)
    earlier: dict[Memory, dict[int, _Accesses]] = {memory: defaultdict(_Accesses) for memory in shared}
    for launch in launches:
        stage, accesses = 0, []
        for name, tensor in launch.arguments.items() if shared else ():
            if isinstance(tensor, View) and tensor.memory in shared and (flag is None or tensor != flag):
                kind = _READ if name not in launch.writes else _WRITE if tensor.is_dense else _WRITE_WITH_GAPS
                used, by_kind = tensor.byte_range, earlier[tensor.memory]
                for other_kind, others in by_kind.items():
                    if kind != _READ or other_kind != _READ:
                        # Two outputs with gaps are slices that interleave, as those of `cat` do.
                        interleaves = kind == other_kind == _WRITE_WITH_GAPS
                        stage = max(stage, others.last_stage(used.start, used.stop, interleaves) + 1)
                accesses.append((by_kind[kind], used))
        for others, used in accesses:
            others.add(used.start, used.stop, stage)
        yield stage


def _shared_memories(launches: Sequence[Launch]) -> set[Memory]:
    """Those that one launch writes and another uses."""
    first_users: dict[Memory, Launch] = {}
    written, shared = set(), set()
    for launch in launches:
        for name, tensor in launch.arguments.items():
            if isinstance(tensor, View):
                if first_users.setdefault(tensor.memory, launch) is not launch:
                    shared.add(tensor.memory)
                if name in launch.writes:
                    written.add(tensor.memory)
    return shared & written


def _programs(launches: Sequence[Launch]) -> Iterator[tuple[object, ...]]:
    """For each launch, a key that those of one program share."""
    numbers: dict[Kernel, int] = {}
    kernel, number = None, 0
    for launch in launches:
        if launch.kernel is not kernel:  # its constants are slow to hash
            kernel, number = launch.kernel, numbers.setdefault(launch.kernel, len(numbers))
        forms = [
            (type(value), value.dtype)
            if isinstance(value, (View, Number))
            else len(value)
            if isinstance(value, tuple)
            else type(value)
            for value in launch.arguments.values()
        ]
        yield number, launch.local, launch.writes, *launch.arguments, *forms


def _join_all(jobs: Sequence[Launch], argument_bytes: int) -> Sequence[Launch]:
    if len(jobs) == 1:
        return jobs
    # Sizes always count as varying, so that equal shapes do not make another program.
    arguments = jobs[0].arguments
    varying = tuple(
        name
        for name, value in arguments.items()
        if isinstance(value, int | tuple | Divisor) or any(job.arguments[name] != value for job in jobs)
    )
    # An in-place job names one tensor twice, but need only bind it once.
    columns = {name: [job.arguments[name] for job in jobs] for name in varying}
    tensors = [name for name in varying if isinstance(arguments[name], View)]
    sources = {name: name for name in varying}
    sources |= {name: next(twin for twin in tensors if columns[twin] == columns[name]) for name in tensors}
    own = set(sources.values())
    is_wide = magnitude([*arguments.values(), *(columns[name] for name in own)]) >= NARROW_INDEX_LIMIT
    index_bytes = 8 if is_wide else 4
    job_bytes = index_bytes + sum(_bytes(arguments[name], index_bytes) for name in own)
    shared_bytes = 16 + sum(8 + _bytes(value, index_bytes) for name, value in arguments.items() if name not in own)
    padding = 8  # at most, since each job's fields come from the widest to the narrowest
    capacity = min((argument_bytes - shared_bytes) // (job_bytes + padding), MOST_JOBS)
    if len(jobs) <= FEW_JOBS:
        capacity = min(capacity, FEW_JOBS)
    if capacity < 2:
        return jobs
    return [_join(jobs[start : start + capacity], sources, capacity) for start in range(0, len(jobs), capacity)]


def _join(jobs: Sequence[Launch], sources: dict[str, str], capacity: int) -> Launch:
    """`sources` maps each argument that varies among the jobs to the one that carries its value."""
    leader, spare = jobs[0], capacity - len(jobs)
    *first_groups, groups = itertools.accumulate([job.groups[0] for job in jobs] + [0] * spare, initial=0)
    widest_first = sorted(
        dict.fromkeys(sources.values()), key=lambda name: not isinstance(leader.arguments[name], View | Number)
    )
    arguments = {name: value for name, value in leader.arguments.items() if name not in widest_first}
    written = {sources.get(name, name) for name in leader.writes}
    writes = {*leader.writes, *written}
    for index, job in enumerate([*jobs, *[leader] * spare]):
        suffix = f"__{index}" if index else ""
        for name in widest_first:
            arguments[name + suffix] = job.arguments[name]
        writes.update([name + suffix for name in written if name in sources])
    kernel = Kernel(leader.kernel.template, **dict(leader.kernel.constants), varying=tuple(sources.items()))
    arguments["first_groups"] = tuple(first_groups)
    return Launch(kernel, (groups, 1, 1), leader.local, arguments, frozenset(writes))


def _bytes(value: Any, index_bytes: int) -> int:
    """At most what an argument takes, as runtime/parameters.py lays it out."""
    match value:
        case tuple():
            return sum(_bytes(item, index_bytes) for item in value)
        case int():
            return index_bytes
        case Divisor():
            return index_bytes + 8
        case Number() | Scalar() | float():
            return 8
        case Failure():
            return 32
    return 0 if value is None else 16
