"""Chooses a fused kernel's loops: which dimension the vectors lie along, and how work-items share the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch_ocl import targets
from torch_ocl.compile.fused.dataflow import Graph, Node, needed
from torch_ocl.kernels.reduction import space
from torch_ocl.kernels.reduction.space import CPU_WIDTH, Schedule, cpu_schedule, gpu_schedule
from torch_ocl.plan import Capabilities
from torch_ocl.plan.layout import ceil_div

CPU_SERIAL_RUNS = 1024  # the longest serial sum of runs, for accuracy
LONG_ROW = 2048  # elements that keep a work-group busy
SHORTEST_COLUMN = 8  # that is worth a loop
WORTH_HOISTING = 3  # nodes
HOISTED_PER_BATCH = 3  # nodes whose cost one batch of steps hides
WORTH_PEELING = 512  # elements in a row


class Axis(NamedTuple):
    """Dimensions that are one in every index."""

    dims: tuple[int, ...]  # outermost first
    size: int


@dataclass(frozen=True)
class Loops:
    """A work-item stays at one place along `fixed`, and steps along `looped`."""

    fixed: tuple[Axis, ...]
    looped: tuple[Axis, ...]
    is_columns: bool  # vectors lie along the last of `fixed`, and otherwise along the last of `looped`
    width: int = 1
    batch: int = 1  # steps whose loads a GPU's work-item has in flight at once
    schedule: Schedule = Schedule(1, 1, 1)
    # Of rows that are not whole vectors: the main tensor's offset, then its stride along each of `fixed`. A GPU takes
    # single elements before a row's first aligned vector and after its last.
    peeling: tuple[int, ...] = ()

    @property
    def rows(self) -> int:
        return math.prod(axis.size for axis in self.fixed)

    @property
    def length(self) -> int:
        return math.prod(axis.size for axis in self.looped)

    @property
    def inner(self) -> Axis:
        axes = self.fixed if self.is_columns else self.looped
        return axes[-1] if axes else Axis((), 1)

    @property
    def looped_dims(self) -> frozenset[int]:
        return frozenset(dim for axis in self.looped for dim in axis.dims)

    @property
    def is_resident(self) -> bool:
        """One batch is all of a work-item's share, so it stays in registers between passes."""
        return self.schedule.chunk <= self.schedule.lanes * self.batch


def passes(sinks: Sequence[Node], looped: frozenset[int]) -> list[list[Node]]:
    """The reductions and sinks of each pass along a row. Stores come last, since a pass may reload what they change."""
    reductions = [node for node in needed(sinks) if node.kind == "reduce"]
    last = max((node.stage for node in reductions), default=0)
    stages = [[node for node in reductions if node.stage == stage + 1] for stage in range(last)]
    along_rows = [sink for sink in sinks if sink.dims & looped]
    if any(sink.stage == last for sink in along_rows):
        return [*stages, along_rows]
    return [*stages[:-1], stages[-1] + along_rows] if stages else []


def choose(device: Capabilities, graph: Graph, sinks: Sequence[Node], reduced: Sequence[int]) -> Loops:
    work = _Work(graph, sinks, reduced)
    loops = work.reducing_loops() if work.reductions else work.pointwise_loops(device)
    return _for_gpu(device, work, loops) if device.is_gpu else _for_cpu(device, work, loops)


class _Work:
    def __init__(self, graph: Graph, sinks: Sequence[Node], reduced: Sequence[int]) -> None:
        self.sizes, self.kept, self.reduced, self.sinks = graph.sizes, graph.kept, tuple(reduced), sinks
        self.nodes = needed(sinks)
        self.reductions = [node for node in self.nodes if node.kind == "reduce"]
        accesses = [node for node in self.nodes if node.kind in ("load", "store")]
        largest = max(map(self._footprint, accesses), default=0)
        # What comes from memory. The smaller tensors are read many times, so from the cache.
        self.streams = [node for node in accesses if self._footprint(node) == largest]
        self.inner = max((*self.kept, *self.reduced), key=lambda dim: (self._dense_traffic(dim), dim), default=None)

    def reducing_loops(self) -> Loops:
        return self._loops(self.kept, self.reduced)

    def pointwise_loops(self, device: Capabilities) -> Loops:
        dims = (*self.kept, *self.reduced)
        flat = self._loops((), dims)
        outer = [dim for axis in flat.looped[:-1] for dim in axis.dims]
        hoisted = {axis: self.hoisted(axis) for axis in flat.looped[:-1] if axis.size >= SHORTEST_COLUMN}
        along = max(hoisted, key=lambda axis: (self._dense_traffic(axis.dims[-1]), hoisted[axis]), default=None)
        if along and (self._dense_traffic(along.dims[-1]) or device.is_gpu and hoisted[along] >= WORTH_HOISTING):
            return self._loops([dim for dim in dims if dim not in along.dims], along.dims)
        if device.is_gpu and flat.inner.size >= LONG_ROW:
            return self._loops(outer, flat.inner.dims)
        return flat

    def is_transposing(self, loops: Loops) -> bool:
        return loops.is_columns and any(self._dense_traffic(dim) for dim in loops.looped_dims)

    def peeling(self, loops: Loops, width: int) -> tuple[int, ...]:
        if loops.is_columns or len(loops.looped) != 1 or loops.length < WORTH_PEELING or loops.length % width == 0:
            return ()
        dense = [node for node in self.streams if node.operands[0].stride(loops.inner.dims[-1]) == 1]
        if not dense:
            return ()
        index = max(dense, key=_cost).operands[0]
        return tuple(part % width for part in (index.offset, *(index.stride(axis.dims[-1]) for axis in loops.fixed)))

    def _loops(self, fixed: Sequence[int], looped: Sequence[int]) -> Loops:
        return Loops(self._axes(fixed), self._axes(looped), self.inner in fixed)

    def _axes(self, dims: Sequence[int]) -> tuple[Axis, ...]:
        def outwardness(dim: int) -> tuple[bool, list[float]]:
            strides = (abs(stream.operands[0].stride(dim)) for stream in reversed(self.streams))
            return dim != self.inner, [stride or math.inf for stride in strides]

        indices = [node for node in self.nodes if node.kind == "affine"]
        axes: list[Axis] = []
        for dim in sorted(dims, key=outwardness, reverse=True):
            size = self.sizes[dim]
            if axes and all(index.stride(axes[-1].dims[-1]) == index.stride(dim) * size for index in indices):
                axes[-1] = Axis((*axes[-1].dims, dim), axes[-1].size * size)
            else:
                axes.append(Axis((dim,), size))
        return tuple(axes)

    def _footprint(self, access: Node) -> int:
        return math.prod(self.sizes[dim] for dim in access.operands[0].dims)

    def _dense_traffic(self, dim: int) -> int:
        return sum(_cost(node) for node in self.streams if abs(node.operands[0].stride(dim)) == 1)

    def hoisted(self, axis: Axis) -> int:
        """What a work-item would compute once for all of its steps along `axis`, and otherwise for each element."""
        values = (node for node in self.nodes if node.kind in ("load", "apply"))
        return sum(self.inner in node.dims and axis.dims[-1] not in node.dims for node in values)


def _cost(access: Node) -> int:
    """A scattered store costs more than a scattered load."""
    return access.detail.dtype.itemsize * (2 if access.kind == "store" else 1)


def _space(loops: Loops) -> space.Space:
    fixed, looped = (tuple(axis.size for axis in axes) for axes in (loops.fixed, loops.looped))
    return space.Space(space.Axes(fixed, {}), space.Axes(looped, {}), loops.is_columns)


def _is_merging(work: _Work) -> bool:
    return any(not node.detail.reducer.vectors for node in work.reductions)


def _for_cpu(device: Capabilities, work: _Work, loops: Loops) -> Loops:
    fits = loops.inner.size % CPU_WIDTH == 0 or not loops.is_columns and loops.inner.size > CPU_WIDTH
    schedule = cpu_schedule(device, _space(loops), sweeps=len(passes(work.sinks, loops.looped_dims)) > 1)
    if work.reductions and loops.looped:
        longest = CPU_SERIAL_RUNS * min(loops.looped[-1].size, space.CPU_BLOCK * CPU_WIDTH)
        chunk = min(schedule.chunk, longest)
    else:
        chunk = min(schedule.chunk, space.CPU_CHUNK)
    schedule = Schedule(ceil_div(loops.rows, schedule.tile), ceil_div(loops.length, chunk), chunk, tile=schedule.tile)
    return replace(loops, width=CPU_WIDTH if fits and not _is_merging(work) else 1, schedule=schedule)


def _for_gpu(device: Capabilities, work: _Work, loops: Loops) -> Loops:
    width = _gpu_width(device, work, loops)
    peeling = work.peeling(loops, width)
    width = width if peeling else math.gcd(width, loops.inner.size)
    loaded = [node.detail.dtype.itemsize for node in work.streams if node.kind == "load"]
    step_bytes = width * sum(loaded)
    batch = 1 if step_bytes > 64 else 2 if step_bytes > 16 else 4 if step_bytes > 4 else 8
    sweeps = len(passes(work.sinks, loops.looped_dims)) > 1
    if sweeps:  # as much of the row as a third of the registers hold
        batch = min(max(device.registers // (3 * width * max(len(loaded), 1)), 1), 4 if width > 1 else 8)
        if loops.length > space.LARGE_GROUP * batch * width:  # too long for registers; short batches idle less
            batch = min(batch, 16 // width)
    batch = 1 << (min(batch, 4) if _is_merging(work) else batch).bit_length() - 1
    steps, local = loops.length // (1 if loops.is_columns else width), device.group_size
    rows = loops.rows // (width if loops.is_columns else 1)
    if work.reductions:
        while sweeps and batch > 1 and rows * steps < local * device.multiprocessors and steps <= local * batch // 2:
            batch //= 2  # few rows: their time is that of one work-item
        schedule = gpu_schedule(device, _space(loops), space.Vectors(width, batch=batch), sweeps)
    else:
        batch = batch if loops.is_columns else max(batch // 2, 1)
        while batch > 1 and rows * steps < 2 * batch * local * device.multiprocessors:
            batch //= 2
        hoisted = work.hoisted(loops.looped[-1]) if loops.is_columns and loops.looped else 0
        batches = min(hoisted // HOISTED_PER_BATCH, rows * steps // (4 * batch * local * device.multiprocessors))
        schedule = _pointwise_schedule(local, rows, steps, batch * max(batches, 1), _slots(work, loops, rows, width))
    batch = min(batch, ceil_div(schedule.chunk, schedule.lanes))
    return replace(loops, width=width, batch=batch, schedule=schedule, peeling=peeling)


def _gpu_width(device: Capabilities, work: _Work, loops: Loops) -> int:
    """16 bytes of the widest stream."""
    if _is_merging(work):
        return 1
    width = min(8, 16 // max((node.detail.dtype.itemsize for node in work.streams), default=4))
    if loops.is_columns and work.reductions:
        states = [state_bytes(device, node) for node in work.reductions]
        exchanged = min(device.local_memory, 32 << 10) // (max(states) * device.group_size)
        width = min(width, exchanged, 2 * device.registers // sum(states))
    return 1 << max(width, 1).bit_length() - 1


def state_bytes(device: Capabilities, reduction: Node) -> int:
    fold = reduction.detail
    return (len(fold.reducer.fields) + targets.of(device).unused_fields) * max(fold.compute.itemsize, 4)


def _slots(work: _Work, loops: Loops, rows: int, width: int) -> int:
    """Neighbouring work-items that take neighbouring columns."""
    if not loops.is_columns:
        return 1
    if work.is_transposing(loops):  # a tile that is some sectors long both ways, and that the cache turns round
        return 4 if width > 1 else 8
    return min((32, 16, 8), key=lambda slots: -rows % slots // (rows // 8 + 1))


def _pointwise_schedule(local: int, rows: int, steps: int, batch: int, slots: int) -> Schedule:
    lanes = min(max(local // slots, 1), 1 << (ceil_div(steps, batch) - 1).bit_length())
    return Schedule(ceil_div(rows, local // lanes), ceil_div(steps, lanes * batch), lanes * batch, local, lanes)
