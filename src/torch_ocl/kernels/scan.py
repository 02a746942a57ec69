"""Inclusive scans. The order is fixed, so results repeat.

Where there are too few lanes to fill the device, each is cut into chunks: total each chunk, scan the totals, then scan
each chunk.
"""

import math
from collections.abc import Callable

import torch

from torch_ocl.kernels.accumulators import Accumulator, numbered, sum_of
from torch_ocl.kernels.copy import contiguous, join_parts, parts
from torch_ocl.kernels.reduction import reduce_elements
from torch_ocl.kernels.tiles import cpu_parts, tile_group
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import ceil_div

_CPU_LANES = 256  # that a work-item scans side by side
_COALESCED_LANES = 32
_SERIAL_GAIN = 8  # how much quicker one pass of a `serial` accumulator is than two of the general one

# A chunk's length, and what launches a pass over the chunks, given the tensors that it writes and its carries.
_Pass = tuple[int, Callable[[dict[str, View], dict[str, View]], None]]


def scan(p: Builder, accumulator: Accumulator, x: View, dim: int, dtype: torch.dtype | None = None) -> list[View]:
    """A new contiguous tensor of `dtype`, or else of `x`'s, for each of the accumulator's results. A position is int64.

    `dtype` must hold every value of `x`'s.
    """
    dtype = dtype or x.dtype
    outs = [p.empty(x.sizes, torch.int64 if result == "a.index" else dtype) for result in accumulator.results]
    return _scan(p, accumulator, compute_dtype(dtype), [contiguous(p, x)], dim, outs)


def scan_complex(p: Builder, accumulator: Accumulator, x: View, dim: int) -> View:
    """The accumulator takes the two parts as `x0` and `x1`, and has the two parts as its results."""
    planes = [contiguous(p, part) for part in parts(x)]
    outs = [p.empty(x.sizes, plane.dtype) for plane in planes]
    real, imaginary = _scan(p, accumulator, compute_dtype(planes[0].dtype), planes, dim, outs)
    return join_parts(p, p.empty(x.sizes, x.dtype), real, imaginary)


def running_sum(p: Builder, x: View, dim: int) -> View:
    return scan(p, sum_of(x.dtype), x, dim)[0]


def _scan(
    p: Builder, accumulator: Accumulator, compute: torch.dtype, inputs: list[View], dim: int, outs: list[View]
) -> list[View]:
    x = inputs[0]
    if not x.numel:
        return outs
    outer, length, inner = math.prod(x.sizes[:dim]), x.sizes[dim] if x.ndim else 1, math.prod(x.sizes[dim + 1 :])
    inputs = [tensor.view((outer, length, inner)) for tensor in inputs]
    has_tiles = p.device.is_gpu and inner < min(_COALESCED_LANES, tile_group(p))
    if accumulator.serial and not p.device.is_gpu and p.device.fp64 and _fills_cpu(p, inputs[0], _SERIAL_GAIN):
        chunk, launch = _by_lanes(p, accumulator.serial, torch.float64, inputs, length)
    elif has_tiles:
        chunk, launch = _by_tiles(p, accumulator, compute, inputs, outs)
    else:
        chunk = min(_lane_chunk(p, inputs[0]), accumulator.longest_run or length)
        chunk, launch = _by_lanes(p, accumulator, compute, inputs, chunk)

    carries: list[View] = []
    if chunk < length:
        is_reduced = has_tiles and inner == 1 and accumulator.commutes and not accumulator.takes_states
        sizes = outer, ceil_div(length, chunk) - is_reduced, inner
        totals, carries = (accumulator.empty_states(p, sizes, compute) for _ in range(2))
        if is_reduced:
            _reduce_chunks(p, accumulator, compute, inputs[0], chunk, totals)
        else:
            launch(numbered("totals", totals), {})
        _scan(p, accumulator.of_states, compute, totals, 1, carries)
    launch(numbered("out", outs), numbered("carries", carries))
    return outs


def _reduce_chunks(
    p: Builder, accumulator: Accumulator, compute: torch.dtype, x: View, chunk: int, totals: list[View]
) -> None:
    """A reduction need not stage its elements. It leaves out each row's last chunk, whose total nothing needs."""
    chunks = x.as_strided((*totals[0].sizes[:2], chunk), (x.sizes[1], chunk, 1))
    results = numbered("total", totals)
    report = " ".join(f"{name} = a.{field.name};" for name, field in zip(results, accumulator.fields, strict=True))
    reduce_elements(p, accumulator.reducer, compute, [2], {"x": chunks}, results, report)


def _by_tiles(
    p: Builder, accumulator: Accumulator, compute: torch.dtype, inputs: list[View], outs: list[View]
) -> _Pass:
    rows, length, inner = inputs[0].sizes
    group, tensors = tile_group(p), inputs + outs
    widest = max(tensor.dtype.itemsize for tensor in tensors)
    held = 16 if len(tensors) == 2 and widest <= 4 else 8 if len(inputs) == 1 else 4
    members = min(ceil_div(length, held), group // inner)
    piece, rows_in_tile = members * held, group // (members * inner)
    pieces = ceil_div(length, piece)
    # A work-group that takes a whole row reads it only once, and needs no other launch.
    is_whole = pieces <= 4 or pieces <= 64 and (accumulator.takes_states or rows >= 2 * p.device.multiprocessors)
    chunk = piece * (pieces if is_whole else min(ceil_div(rows * pieces, 32 * p.device.multiprocessors), 64))
    chunks = ceil_div(length, chunk)
    starts = [piece] * (pieces > 1) + [rows_in_tile * length] * (rows > rows_in_tile)
    is_aligned = all(start * inner % 4 == 0 for start in starts) and all(tensor.alignment == 16 for tensor in tensors)

    def launch(written: dict[str, View], carries: dict[str, View]) -> None:
        p.launch(
            Kernel(
                "kernels/scan_tiles.cl",
                accumulator=accumulator,
                compute=compute,
                inputs=len(inputs),
                held=held,
                widest=widest,
                is_one_lane=inner == 1 and bool(carries),
            ),
            [ceil_div(rows, rows_in_tile) * chunks],
            [group],
            writes=written,
            rows=rows,
            length=length,
            inner=Divisor(inner),
            chunk=chunk,
            chunks=Divisor(chunks),
            members=Divisor(members),
            rows_in_tile=rows_in_tile,
            is_aligned=int(is_aligned),
            carries_in_row=carries["carries0"].sizes[1] if carries else 0,
            **numbered("elements", inputs),
            **carries,
            **written,
        )

    return chunk, launch


def _fills_cpu(p: Builder, x: View, gain: int) -> bool:
    """Whether whole lanes are the quicker way, where each element takes `gain` times as long in a chunk."""
    outer, _, inner = x.sizes
    return gain * outer * ceil_div(inner, _CPU_LANES) >= min(cpu_parts(p, x.numel), p.device.multiprocessors)


def _lane_chunk(p: Builder, x: View) -> int:
    outer, length, inner = x.sizes
    if not p.device.is_gpu:
        blocks = outer * ceil_div(inner, _CPU_LANES)
        return length if _fills_cpu(p, x, 2) else ceil_div(length * blocks, cpu_parts(p, x.numel))
    items = 512 * p.device.multiprocessors
    return length if outer * inner >= items or length <= 64 else max(ceil_div(x.numel, 4 * items), 32)


def _by_lanes(p: Builder, accumulator: Accumulator, compute: torch.dtype, inputs: list[View], chunk: int) -> _Pass:
    outer, length, inner = inputs[0].sizes
    lanes = 1 if p.device.is_gpu or inner == 1 else _CPU_LANES
    blocks, chunks = ceil_div(inner, lanes), ceil_div(length, chunk)
    count = outer * chunks * blocks
    local, batch = (p.device.group_size, 1) if p.device.is_gpu else (1, ceil_div(count, cpu_parts(p, inputs[0].numel)))

    def launch(written: dict[str, View], carries: dict[str, View]) -> None:
        p.launch(
            Kernel("kernels/scan.cl", accumulator=accumulator, compute=compute, inputs=len(inputs), lanes=lanes),
            [ceil_div(count, batch * local)],
            [local],
            writes=written,
            count=count,
            batch=batch,
            length=length,
            inner=inner,
            chunk=chunk,
            chunks=Divisor(chunks),
            blocks=Divisor(blocks),
            **numbered("elements", inputs),
            **carries,
            **written,
        )

    return chunk, launch
