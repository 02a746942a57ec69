"""Inclusive scans: total each chunk, scan the totals, then scan each chunk. The order is fixed, so results repeat."""

import math

from torch_ocl.kernels.accumulators import Accumulator, numbered, sum_of
from torch_ocl.kernels.copy import contiguous, join_parts, parts
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import ceil_div


def scan(p: Builder, accumulator: Accumulator, x: View, dim: int) -> list[View]:
    """A new contiguous tensor for each of the accumulator's results: of its field's dtype, or else of `x`'s."""
    fields = accumulator.fields[: len(accumulator.results)]
    return _scan(
        p, accumulator, [contiguous(p, x)], dim, [p.empty(x.sizes, field.dtype or x.dtype) for field in fields]
    )


def scan_complex(p: Builder, accumulator: Accumulator, x: View, dim: int) -> View:
    """The accumulator takes the two parts as `x0` and `x1`, and has the two parts as its results."""
    planes = [contiguous(p, part) for part in parts(x)]
    real, imaginary = _scan(p, accumulator, planes, dim, [p.empty(x.sizes, plane.dtype) for plane in planes])
    return join_parts(p, p.empty(x.sizes, x.dtype), real, imaginary)


def running_sum(p: Builder, x: View, dim: int) -> View:
    return scan(p, sum_of(x.dtype), x, dim)[0]


def _scan(p: Builder, accumulator: Accumulator, inputs: list[View], dim: int, outs: list[View]) -> list[View]:
    x = inputs[0]
    if not x.numel:
        return outs
    length, inner = x.sizes[dim] if x.ndim else 1, math.prod(x.sizes[dim + 1 :])
    chunk = _chunk(p, length, inner)
    chunks = ceil_div(length, chunk)

    def launch(written: dict[str, View], **read: View) -> None:
        p.launch_each(
            Kernel("kernels/scan.cl", accumulator=accumulator, inputs=len(inputs)),
            x.numel // length * chunks,
            writes=written,
            length=length,
            chunk=chunk,
            chunks=Divisor(chunks),
            inner=Divisor(inner),
            **numbered("elements", inputs),
            **read,
            **written,
        )

    carries: list[View] = []
    if chunks > 1:
        totals, carries = (accumulator.empty_states(p, (*x.sizes[:dim], chunks, inner), x.dtype) for _ in range(2))
        launch(numbered("totals", totals))
        _scan(p, accumulator.of_states, totals, dim, carries)
    launch(numbered("out", outs), **numbered("carries", carries))
    return outs


def _chunk(p: Builder, length: int, inner: int) -> int:
    if not p.device.is_gpu:
        return 256
    # Along a row, neighbouring work-items read a chunk apart, and only short chunks share cache lines.
    return 64 if length <= 64 or inner >= 32 else 16
