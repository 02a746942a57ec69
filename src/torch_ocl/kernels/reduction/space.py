"""A reduction's iteration space, and how work-items share it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from torch_ocl.plan import Capabilities, View
from torch_ocl.plan.layout import Shape, ceil_div, coalesce, round_up

CPU_WIDTH = 8
CPU_STRIP = 256  # neighbouring results that a CPU's work-item carries down the rows
CPU_ROWS = 128  # the longest serial sum down a column, for accuracy
CPU_BLOCK = 64  # steps in a serial sum along a row
CPU_BLOCKS = 128  # the most blocks in a serial sum of blocks
CPU_CHUNK = 1 << 14  # elements that make a work-item worth scheduling
GPU_SERIAL_BATCHES = 16  # the longest serial sum, for accuracy
GPU_SWEPT_SERIAL = 1024  # the same in elements, where a sweep gains from an unsplit row
GPU_LAUNCH_BATCHES = 10  # this many, one after another, take about as long as a second launch
GPU_TINY_BATCHES = 2  # in the longest tiny row
LARGE_GROUP = 1024


@dataclass(frozen=True)
class Axes:
    """Coalesced dimensions, outermost first, with each operand's strides."""

    sizes: Shape
    strides: Mapping[str, Shape]

    @classmethod
    def of(cls, tensors: Mapping[str, View], dims: Collection[int], keeps_one: bool) -> "Axes":
        """Dimensions come in pairs, for fewer programs, unless there is one and `keeps_one`."""
        ordered = [tensor.permute(list(dims)) for tensor in tensors.values()]
        sizes, strides = coalesce(ordered[0].sizes, *(tensor.strides for tensor in ordered))
        padding = 0 if keeps_one and len(sizes) == 1 else len(sizes) % 2
        padded = {name: (0,) * padding + steps for name, steps in zip(tensors, strides, strict=True)}
        return cls((1,) * padding + sizes, padded)

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    def steps_evenly(self, name: str, step: int) -> bool:
        """Whether the operand's offset is `step` times the row-major position."""
        dims = enumerate(zip(self.sizes, self.strides[name], strict=True))
        return all(size == 1 or stride == step * math.prod(self.sizes[dim + 1 :]) for dim, (size, stride) in dims)


@dataclass(frozen=True)
class Space:
    kept: Axes
    reduced: Axes
    is_columns: bool  # work goes across neighbouring results, as it must where they are neighbours in memory

    @property
    def inner(self) -> Axes:
        return self.kept if self.is_columns else self.reduced


@dataclass(frozen=True)
class Vectors:
    width: int = 1
    is_ragged: bool = False  # rows start or end between vectors, so their ends go element by element
    batch: int = 1  # vectors of each input that a GPU's work-item loads at once
    has_tiny_rows: bool = False  # one or two work-items take a row, and a sweep stores through local memory


@dataclass(frozen=True)
class Schedule:
    """A step is one element down a column or along a CPU's row, and one vector along a GPU's row."""

    tiles: int  # work-groups across the results
    splits: int  # work-groups that share a result
    chunk: int  # steps in a split
    local: int = 1
    lanes: int = 1  # work-items of a group that share a result
    tile: int = 1  # results in a CPU's tile


def cpu_vectors(space: Space, streams: Mapping[str, View]) -> Vectors:
    is_plain = all(space.inner.strides[name][-1] in (0, 1) for name in streams)
    fits = not space.is_columns or space.inner.sizes[-1] % CPU_WIDTH == 0
    return Vectors(CPU_WIDTH if is_plain and fits else 1)


def gpu_vectors(space: Space, streams: Mapping[str, View], widest: int) -> Vectors:
    """The widest vectors that are aligned in every tensor that holds a value for each element."""
    inner, outer = space.inner, space.reduced if space.is_columns else space.kept
    if any(inner.strides[name][-1] not in (0, 1) for name in streams):
        return Vectors()
    dense = {name: tensor for name, tensor in streams.items() if inner.strides[name][-1] == 1}
    for width in (8, 4, 2):
        if width > widest or any(view.alignment % min(16, width * view.dtype.itemsize) for view in dense.values()):
            continue
        phases = {tuple(step % width for step in inner.strides[name][:-1] + outer.strides[name]) for name in dense}
        if inner.sizes[-1] % width == 0 and not any(map(any, phases)):
            return Vectors(width)
        is_long_row = not space.is_columns and len(inner.sizes) == 1 and inner.count >= 16 * width
        if is_long_row and len(phases) == 1 and next(iter(streams)) in dense:
            return Vectors(width, is_ragged=True)
    return Vectors()


def cpu_schedule(device: Capabilities, space: Space, sweeps: bool) -> Schedule:
    results, length = space.kept.count, max(space.reduced.count, 1)
    if space.is_columns:
        inner = space.kept.sizes[-1]
        tiles = results // inner * ceil_div(inner, CPU_STRIP)
        return Schedule(tiles, ceil_div(length, CPU_ROWS), CPU_ROWS, tile=CPU_STRIP)
    # A sweep finds an unsplit row still in the cache.
    is_enough = results >= (2 if sweeps else 4) * device.multiprocessors and length <= 64 * CPU_CHUNK
    chunk = length if is_enough else min(length, 4 * CPU_CHUNK)
    tile = max(1, CPU_CHUNK // (chunk + 32))
    return Schedule(ceil_div(results, tile), ceil_div(length, chunk), chunk, tile=tile)


def gpu_schedule(device: Capabilities, space: Space, vectors: Vectors, sweeps: bool) -> Schedule:
    local, batch = device.group_size, vectors.batch
    results, steps = space.kept.count, max(space.reduced.count, 1)
    if space.is_columns:
        results //= vectors.width
        # Neighbouring work-items cover whole cache lines.
        fewest_slots = min(_power_of_two(results), 32 if vectors.width == 1 else 16, local)
        lanes = min(_power_of_two(ceil_div(steps, batch)), local // fewest_slots)
    else:
        steps = ceil_div(steps, vectors.width)
        fewest_lanes = 1 if vectors.has_tiny_rows else min(_power_of_two(steps), 4)
        lanes = min(max(_power_of_two(ceil_div(steps, batch)), fewest_lanes), local)
    tiles, batches = ceil_div(results, local // lanes), ceil_div(steps, lanes * batch)

    # One group for each row saves two launches, and its sweep finds much of the row still in the cache.
    if sweeps and not space.is_columns:
        is_long = batches > (4 if tiles >= 4 * device.multiprocessors else 1)
        has_large_groups = device.large_groups and device.work_group >= LARGE_GROUP
        fewest_lanes = ceil_div(space.reduced.count, GPU_SWEPT_SERIAL)
        if is_long and has_large_groups and fewest_lanes <= LARGE_GROUP and _fills(device, tiles, batches):
            return Schedule(results, 1, steps, LARGE_GROUP, LARGE_GROUP)
        if not is_long or (tiles >= 4 * device.multiprocessors and fewest_lanes <= lanes):
            return Schedule(tiles, 1, steps, local, lanes)

    # Down columns, a group has many states to merge at its end, so fewer groups each do more.
    groups = (16 if not space.is_columns else 3 if vectors.width > 1 else 8) * device.multiprocessors
    wanted = max(min(groups // tiles, batches // 2), ceil_div(batches, GPU_SERIAL_BATCHES))
    is_short = batches <= (GPU_SERIAL_BATCHES if tiles >= 4 * device.multiprocessors else GPU_LAUNCH_BATCHES)
    chunk = steps if is_short else round_up(ceil_div(steps, wanted), lanes * batch)
    return Schedule(tiles, ceil_div(steps, chunk), chunk, local, lanes)


def _fills(device: Capabilities, groups: int, batches: int) -> bool:
    """Whether one group on each multiprocessor keeps most of them busy, or is soon done anyway."""
    return groups >= 0.7 * round_up(groups, device.multiprocessors) or batches <= 16


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
