"""One pass over memory: many short transforms, each held whole in local or private memory.

A long transform is several passes, in Stockham's order. Of a signal with `columns * length` elements, a pass takes
column j as one line, of the elements j, j + columns and so on. No table of twiddle factors exists: kernels compute
them, so a plan needs nothing but its arguments.
"""

import cmath
import math
from dataclasses import dataclass
from typing import Any, Literal

import torch

from torch_ocl.fft import lengths
from torch_ocl.kernels.complex import as_reals
from torch_ocl.plan import Builder, Divisor, Kernel, Number, View
from torch_ocl.plan.layout import ceil_div, round_up

# hermitian: the first half of a real signal's spectrum, which stands for all of it.
# folded: that half again, where the transform is of the complex signal that pairs the real one's neighbours.
Form = Literal["complex", "real", "hermitian", "folded"]

GPU_TILE_BYTES = 32 << 10
LEAST_COLUMNS = 4  # that a GPU's work-group takes side by side, so that it uses whole sectors of memory
LEAST_FIXED = 64  # from here a GPU has a program for each power of two; all other lengths share one
CPU_LONGEST = 2048
CPU_LANES = 8
MOST_STAGES = 7  # no length of a pass needs more
SMALL_SHIFT = 24  # of the multipliers that divide numbers up to a tile's size


@dataclass(frozen=True)
class End:
    """What a transform reads or writes."""

    tensor: View  # outer signals, elements, inner signals
    form: Form = "complex"
    factors: View | None = None  # one for each element, which multiplies it
    count: int | None = None  # elements beyond these are read as zero, or are not written


def longest(p: Builder, dtype: torch.dtype, is_strided: bool) -> int:
    """The longest line of a pass. The elements of a strided line are not neighbours in memory."""
    if not p.device.is_gpu:
        return CPU_LONGEST
    return _tile(p, dtype) // (LEAST_COLUMNS if is_strided else 1)


def launch_pass(
    p: Builder, source: End, target: End, length: int, total: int, done: int, is_inverse: bool, scale: float
) -> None:
    """The pass of `length` in a transform of `total` elements, after passes whose lengths multiply to `done`."""
    real = source.tensor.dtype.to_real()
    outer, _, inner = source.tensor.sizes
    columns = total // length
    lines = outer * columns * inner
    if not lines:
        return
    widest = 16 if p.device.is_gpu and real == torch.float32 else 8
    radices = lengths.stages(length, widest)
    is_fixed = p.device.is_gpu and length >= LEAST_FIXED and length.bit_count() == 1
    butterflies = {2, 4, 8, widest} if is_fixed else {*lengths.PRIMES, 4, 8, widest}
    constants: dict[str, Any] = roots_constants(real) | {
        "reads": source.form,
        "writes": target.form,
        "is_later": done > 1,
        "butterflies": tuple((radix, _roots(radix)) for radix in sorted(butterflies)),
    }
    arguments: dict[str, Any] = {
        **_end_arguments("source", source),
        **_end_arguments("target", target),
        "lines": lines,
        "inner": Divisor(inner),
        "columns": Divisor(columns),
        "done": Divisor(done),
        "total": total,
        "reach": 4 * total,  # keeps index_t wide enough for `root`
        "line_step": step(length, real),
        "pass_step": step(done * length, real),
        "fold_step": step(2 * (source.count or total), real),
        "sign": Number(-1 if is_inverse else 1, real),
        "scale": Number(scale, real),
    }
    if not is_fixed:
        arguments |= {"length": length, "stages": len(radices), "radices": (*radices, *[1] * MOST_STAGES)[:MOST_STAGES]}
    if not p.device.is_gpu:
        # A work-item makes its own twiddle factors, so it takes many lines.
        share = round_up(min(ceil_div(lines, 4 * p.device.multiprocessors), 32 * CPU_LANES), CPU_LANES)
        kernel = Kernel("fft/pass_cpu.cl", lanes=CPU_LANES, longest=CPU_LONGEST, **constants)
        p.launch(kernel, [ceil_div(lines, share)], [1], writes=["target"], share=share, **arguments)
        return

    tile = _tile(p, real)
    share = min(tile // length, max(ceil_div(lines, p.device.multiprocessors), LEAST_COLUMNS))
    if is_fixed:
        share = 1 << share.bit_length() - 1
    else:
        arguments["multipliers"] = tuple(ceil_div(1 << SMALL_SHIFT, radix) for radix in arguments["radices"])
    kernel = Kernel("fft/pass_gpu.cl", lanes=1, tile=tile, fixed=radices if is_fixed else (), **constants)
    p.launch(
        kernel,
        [ceil_div(lines, share)],
        [p.device.group_size],
        writes=["target"],
        share=Divisor(share),
        reads_across=int(_lies_across(source.tensor, columns, 1, columns)),
        writes_across=int(_lies_across(target.tensor, columns, 1 if done > 1 else length, done)),
        **arguments,
    )


def roots_constants(real: torch.dtype) -> dict[str, Any]:
    """What roots.cl needs: enough of the Taylor series of the sine and cosine for an eighth of a turn."""
    degree = 17 if real == torch.float64 else 10
    return {"real": real, "series": tuple((-1) ** (power // 2) / math.factorial(power) for power in range(degree + 1))}


def step(period: int, real: torch.dtype) -> Number:
    """The last argument of `root`."""
    return Number(math.pi / 2 / period, real)


def _tile(p: Builder, dtype: torch.dtype) -> int:
    """The complex numbers that a GPU's work-group holds."""
    return min(GPU_TILE_BYTES, 1 << p.device.local_memory.bit_length() - 1) // (2 * dtype.to_real().itemsize)


def _roots(radix: int) -> tuple[complex, ...]:
    return tuple(cmath.rect(1, -2 * math.pi * power / radix) for power in range(radix))


def _end_arguments(name: str, end: End) -> dict[str, Any]:
    reals = as_reals(end.tensor)
    return {
        name: reals,
        f"{name}_strides": reals.strides[:3],
        f"{name}_factors": end.factors and as_reals(end.factors),
        f"{name}_count": end.count,
    }


def _lies_across(tensor: View, columns: int, column_gap: int, element_gap: int) -> bool:
    """Whether the next line is nearer in memory than a line's next element. The gaps count a signal's elements."""
    outer, along, inner = tensor.strides
    next_line = inner if tensor.sizes[2] > 1 else along * column_gap if columns > 1 else outer
    return next_line < along * element_gap
