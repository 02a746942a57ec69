"""Joins many launches of one program into a few, as `cat` and the multi-tensor ops need."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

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
    alike = defaultdict(list)
    for launch, stage in zip(p.launches[start:], _stages(p.launches[start:], flag), strict=True):
        alike[stage, _program(launch)].append(launch)
    in_order = (alike[key] for key in sorted(alike, key=lambda key: key[0]))
    p.launches[start:] = [joined for jobs in in_order for joined in _join_all(jobs, p.device.argument_bytes)]


class _Access(NamedTuple):
    tensor: View
    bytes: range
    is_write: bool
    has_gaps: bool

    def conflicts_with(self, other: "_Access") -> bool:
        if self.bytes.start >= other.bytes.stop or other.bytes.start >= self.bytes.stop:
            return False
        # Two outputs with gaps are slices that interleave, as those of `cat` do.
        if self.is_write and other.is_write and self.has_gaps and other.has_gaps:
            return self.bytes.start == other.bytes.start
        return True


def _stages(launches: Sequence[Launch], flag: View | None) -> Iterator[int]:
    """For each launch, the length of the longest chain of launches that it depends on."""
    earlier: dict[tuple[Memory, bool], list[tuple[_Access, int]]] = defaultdict(list)  # by memory, and whether written
    for launch in launches:
        accesses = [
            _Access(tensor, tensor.byte_range, is_write, is_write and not tensor.is_dense)
            for tensors, is_write in ((launch.inputs, False), (launch.outputs, True))
            for tensor in tensors
            if tensor != flag
        ]
        stages_before = (
            stage
            for access in accesses
            for is_write in ((True, False) if access.is_write else (True,))
            for other, stage in earlier[access.tensor.memory, is_write]
            if access.conflicts_with(other)
        )
        own_stage = max(stages_before, default=-1) + 1
        for access in accesses:
            earlier[access.tensor.memory, access.is_write].append((access, own_stage))
        yield own_stage


def _program(launch: Launch) -> tuple[object, ...]:
    def form(value: Any) -> object:
        if isinstance(value, View | Number):
            return type(value), value.dtype
        return len(value) if isinstance(value, tuple) else type(value)

    forms = tuple((name, form(value)) for name, value in launch.arguments.items())
    return launch.kernel, launch.local, launch.writes, forms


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
    is_wide = any(magnitude(value) >= NARROW_INDEX_LIMIT for job in jobs for value in job.arguments.values())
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
    writes = leader.writes | written
    for index, job in enumerate([*jobs, *[leader] * spare]):
        suffix = f"__{index}" if index else ""
        arguments |= {name + suffix: job.arguments[name] for name in widest_first}
        writes |= {name + suffix for name in widest_first if name in written}
    kernel = Kernel(leader.kernel.template, **dict(leader.kernel.constants), varying=tuple(sources.items()))
    return Launch(kernel, (groups, 1, 1), leader.local, arguments | {"first_groups": tuple(first_groups)}, writes)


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
