"""Separable filters. A small launch tabulates each axis's filter, and others apply it or its transpose."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.kernels.loops import LONGEST_PLAIN_SUM
from torch_ocl.kernels.pointwise import CPU_CHUNK
from torch_ocl.ops.spatial.planes import launch_bundles, plane_arguments
from torch_ocl.plan import Builder, Divisor, Kernel, Number, View
from torch_ocl.plan.dtypes import BITS, compute_dtype
from torch_ocl.plan.layout import Shape, ceil_div

_ROW_WIDTH, _LINES = 16, 8  # of a CPU's vectors: along a row, and across lines


@dataclass(frozen=True)
class Filter:
    shape: str
    radius: int = 0  # in input positions; 0 picks the nearest
    is_antialiased: bool = False


@dataclass(frozen=True)
class Axis:
    filter: Filter
    inputs: int
    outputs: int
    scale: float  # input positions for each output position
    aligns_corners: bool = False

    @property
    def taps(self) -> int:
        if self.filter == AREA:
            return ceil_div(self.inputs, self.outputs) + 1
        if self.filter.is_antialiased:
            return min(2 * math.ceil(self.filter.radius * max(self.scale, 1)) + 1, self.inputs)
        return max(2 * self.filter.radius, 1)

    def is_long(self, is_transposed: bool) -> bool:
        return self.taps * (self.outputs / self.inputs if is_transposed else 1) > LONGEST_PLAIN_SUM


NEAREST, LINEAR, CUBIC = Filter("nearest"), Filter("linear", 1), Filter("cubic", 2)
AREA = Filter("area", 1)  # the mean of each of adaptive pooling's windows


def unchanged(size: int) -> Axis:
    return Axis(NEAREST, size, size, 1)


def resample(p: Builder, source: View, axes: list[Axis], order: Shape, is_transposed: bool = False) -> View:
    if not p.device.is_gpu:
        return _resample_in_passes(p, source, axes, order, is_transposed)
    sizes = tuple(axis.inputs if is_transposed else axis.outputs for axis in axes)
    result = out = p.empty(source.sizes[:2] + sizes, source.dtype, order)
    tables = _tabulate(p, axes, torch.float64 if source.dtype == torch.float64 else torch.float32, is_transposed)
    if not is_transposed and not any(axis.filter.radius for axis in axes):
        tables["weights"] = None
        source, out = (tensor.reinterpret(BITS[tensor.dtype.itemsize]) for tensor in (source, out))
    constants = {"is_long": any(axis.is_long(is_transposed) for axis in axes)}
    launch_bundles(p, "ops/spatial/resample.cl", constants, **tables, **plane_arguments(source, out, len(axes), order))
    return result


def _resample_in_passes(p: Builder, source: View, axes: list[Axis], order: Shape, is_transposed: bool) -> View:
    """One axis at a time, so that a CPU works on vectors. The last axis has none, and goes where there is least."""
    changed = [(dim, axis) for dim, axis in enumerate(axes, 2) if axis != unchanged(axis.inputs)] or [(2, axes[0])]
    if all((axis.outputs > axis.inputs) != is_transposed for _, axis in changed[:-1]):
        changed.reverse()
    has_sums = is_transposed or any(axis.filter.radius for axis in axes)
    dtype = source.dtype
    for step, (dim, axis) in enumerate(changed, 1):
        sizes = (*source.sizes[:dim], axis.inputs if is_transposed else axis.outputs, *source.sizes[dim + 1 :])
        out = p.empty(sizes, compute_dtype(dtype) if has_sums and step < len(changed) else dtype, order)
        _resample_axis(p, out, source, dim, axis, is_transposed, has_sums)
        source = out
    return source


def _resample_axis(p: Builder, out: View, x: View, dim: int, axis: Axis, is_transposed: bool, has_sums: bool) -> None:
    tables = _tabulate(p, [axis], torch.float64 if x.dtype == torch.float64 else torch.float32, is_transposed)
    if not has_sums:
        tables["weights"] = None
        x, out = (tensor.reinterpret(BITS[tensor.dtype.itemsize]) for tensor in (x, out))
    inner, lines = out.strides[dim], out.numel // out.sizes[dim]
    has_rows = inner >= _ROW_WIDTH
    count = out.numel // inner if has_rows else ceil_div(lines, _LINES)
    chunk = ceil_div(CPU_CHUNK * max(count, 1), max(out.numel, x.numel, 1))
    p.launch(
        Kernel(
            "ops/spatial/resample_axis.cl",
            has_rows=has_rows,
            width=_ROW_WIDTH if has_rows else _LINES,
            is_long=axis.is_long(is_transposed),
        ),
        [ceil_div(count, chunk)],
        [1],
        **{name: tables[name] for name in ("windows", "readers", "weights", "taps")},
        source=x,
        out=out,
        inputs=x.sizes[dim],
        outputs=Divisor(out.sizes[dim]),
        inner=Divisor(inner),
        lines=lines,
        count=count,
        chunk=chunk,
    )


def _tabulate(p: Builder, axes: list[Axis], dtype: torch.dtype, is_transposed: bool) -> dict[str, Any]:
    """resample.cl's tables. The axes lie one after another in each, and equal axes share their rows."""
    distinct = list(dict.fromkeys(axes))
    first_windows = list(itertools.accumulate((axis.outputs for axis in distinct), initial=0))
    first_readers = list(itertools.accumulate((axis.inputs for axis in distinct), initial=0))
    taps = max(axis.taps for axis in axes)
    position_dtype = torch.int32 if max(first_windows + first_readers) < 1 << 31 else torch.int64
    windows, weights = p.empty((first_windows[-1], 2), position_dtype), p.empty((first_windows[-1], taps), dtype)
    readers = p.empty((first_readers[-1], 2), position_dtype) if is_transposed else None
    for axis, first_window, first_reader in zip(distinct, first_windows, first_readers, strict=False):
        own_windows = windows.narrow(0, first_window, axis.outputs)
        p.launch_each(
            Kernel("ops/spatial/filter_table.cl", **vars(axis.filter)),
            axis.outputs,
            writes=["windows", "weights"],
            windows=own_windows,
            weights=weights.narrow(0, first_window, axis.outputs),
            taps=taps,
            size=axis.inputs,
            scale=Number(axis.scale, dtype),
            aligns_corners=int(axis.aligns_corners),
        )
        if readers:
            own_readers = readers.narrow(0, first_reader, axis.inputs)
            kernel = Kernel("ops/spatial/filter_readers.cl")
            p.launch_each(
                kernel, axis.inputs, writes=["readers"], windows=own_windows, outputs=axis.outputs, readers=own_readers
            )
    return {
        "windows": windows,
        "first_windows": tuple(first_windows[distinct.index(axis)] for axis in axes),
        "readers": readers,
        "first_readers": tuple(first_readers[distinct.index(axis)] for axis in axes),
        "weights": weights,
        "taps": taps,
    }
