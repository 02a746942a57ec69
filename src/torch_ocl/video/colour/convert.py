"""Plans the conversion of one frame. Rows and columns here are those of the picture as stored."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_ocl.plan import Builder, Kernel, View
from torch_ocl.plan.layout import ceil_div
from torch_ocl.video.colour.taps import stored_taps
from torch_ocl.video.options import Orientation, OutputOptions
from torch_ocl.video.surface import Layout

CPU_BLOCK = 16
"""Pixels in a CPU's vector."""

_DOT_WIDTH = 8
_COLOUR_FLOATS = 18
_PLANE_ALIGNMENT = 64
_OVERREAD_BYTES = CPU_BLOCK * 8
_CPU_ITEMS_PER_UNIT = 4


@lru_cache
def plane_offsets(layout: Layout) -> tuple[int, ...]:
    """Where each plane starts in a frame's buffer, in bytes, and last the buffer's size.

    The CPU shape reads whole vectors, up to one past a row's end, so the buffer has room to spare.
    """
    sizes = [pitch * rows for pitch, rows in zip(layout.pitches, layout.plane_rows, strict=True)]
    sizes[-1] += _OVERREAD_BYTES
    return (0, *accumulate(ceil_div(size, _PLANE_ALIGNMENT) * _PLANE_ALIGNMENT for size in sizes))


@dataclass(frozen=True)
class Axis:
    count: int
    taps: int
    first: int
    """The first source pixel that is used."""
    end: int


@dataclass(frozen=True)
class Conversion:
    """All that the plan depends on, apart from its tensors."""

    layout: Layout
    orientation: Orientation
    rows: Axis
    columns: Axis
    resamples: bool


class Tables(NamedTuple):
    starts: torch.Tensor
    """Each row's first tap, then each column's."""
    floats: torch.Tensor
    """The 3x4 colour matrix, three scales, three biases, the rows' weights and the columns' weights."""


def describe_conversion(layout: Layout, options: OutputOptions) -> tuple[Conversion, Tables]:
    rows, columns = stored_taps(options, layout.size)
    if options.dtype == torch.uint8:
        scale, bias = np.full(3, 255.0), np.full(3, 0.5)  # The kernel's cast truncates.
    else:
        scale = 1 / np.array(options.std)
        bias = -scale * options.mean
    column_weights = np.pad(columns.weights, ((0, 0), (0, -columns.width % _DOT_WIDTH)))
    floats = np.concatenate(
        [part.ravel() for part in (layout.colour_matrix(), scale, bias, rows.weights, column_weights)]
    )
    starts = np.concatenate([rows.starts, columns.starts])
    down, across = (Axis(len(t), t.width, int(t.starts[0]), int(t.starts[-1]) + t.width) for t in (rows, columns))
    conversion = Conversion(layout, options.orientation, down, across, not (rows.is_window and columns.is_window))
    return conversion, Tables(torch.from_numpy(starts.astype(np.int32)), torch.from_numpy(floats.astype(np.float32)))


def convert_frame(
    builder: Builder, conversion: Conversion, samples: View, starts: View, floats: View, out: View
) -> None:
    """`samples` holds the planes at `plane_offsets`, and `out` is (height, width, 3) with its channels adjacent."""
    rows, columns = conversion.rows, conversion.columns
    arguments = {
        "samples": samples,
        "colour": floats,
        "rows": rows.count,
        "columns": columns.count,
        **_source_addressing(conversion.layout),
        **_output_addressing(conversion.orientation, out),
    }
    if conversion.resamples:
        row_weights = rows.count * rows.taps
        padded_taps = ceil_div(columns.taps, _DOT_WIDTH) * _DOT_WIDTH
        arguments |= {
            "row_starts": starts,
            "column_starts": starts.narrow(0, rows.count, columns.count),
            "row_weights": floats.narrow(0, _COLOUR_FLOATS, row_weights),
            "column_weights": floats.narrow(0, _COLOUR_FLOATS + row_weights, columns.count * padded_taps),
            "row_taps": rows.taps,
            "column_taps": columns.taps,
            "padded_taps": padded_taps,
        }
    else:
        arguments |= {"top": rows.first, "left": columns.first}
    (_launch_on_gpu if builder.device.is_gpu else _launch_on_cpu)(builder, conversion, arguments)


def _source_addressing(layout: Layout) -> dict[str, Any]:
    """Channel `c` of pixel (y, x) is at `origins[c] + y * pitches[c] + x * steps[c]`, with chroma's y and x shifted."""
    format = layout.format
    offsets = [offset // format.sample_bytes for offset in plane_offsets(layout)]
    planes, within_pixel, steps = {
        "planar": ((0, 1, 2), (0, 0, 0), (1, 1, 1)),
        "semiplanar": ((0, 1, 1), (0, 0, 1), (1, 2, 2)),
        "packed": ((0, 0, 0), format.channels, (4, 4, 4)),
    }[format.arrangement]
    return {
        "origins": tuple(offsets[plane] + place for plane, place in zip(planes, within_pixel, strict=True)),
        "pitches": tuple(layout.pitches[plane] // format.sample_bytes for plane in planes),
        "steps": steps,
        "shift_x": format.shift_x,
        "shift_y": format.shift_y,
    }


def _output_addressing(orientation: Orientation, out: View) -> dict[str, Any]:
    origin, strides = 0, []
    for axis, flipped in enumerate((orientation.flip_rows, orientation.flip_columns)):
        origin += flipped * (out.sizes[axis] - 1) * out.strides[axis]
        strides.append(-out.strides[axis] if flipped else out.strides[axis])
    row_stride, column_stride = reversed(strides) if orientation.transpose else strides
    return {"out": out, "out_origin": origin, "row_stride": row_stride, "column_stride": column_stride}


def _launch_on_gpu(builder: Builder, conversion: Conversion, arguments: dict[str, Any]) -> None:
    columns, size = conversion.columns, builder.device.group_size
    tile = size
    if conversion.resamples:  # As many outputs as keep every work-item busy with about two source columns.
        tile = max(1, min(size, 2 * size * columns.count // (columns.end - columns.first)))
    kernel = Kernel("video/colour/convert_gpu.cl", resamples=conversion.resamples)
    builder.launch(kernel, [ceil_div(columns.count, tile), conversion.rows.count], [size], tile=tile, **arguments)


def _launch_on_cpu(builder: Builder, conversion: Conversion, arguments: dict[str, Any]) -> None:
    format, rows, columns = conversion.layout.format, conversion.rows, conversion.columns
    band = ceil_div(rows.count, builder.device.multiprocessors * _CPU_ITEMS_PER_UNIT)
    items = ceil_div(rows.count, band)
    first_block = columns.first - columns.first % 2  # Pixels share chroma in pairs.
    if conversion.resamples:
        line = ceil_div(columns.end - first_block + _DOT_WIDTH, CPU_BLOCK) * CPU_BLOCK
        arguments |= {"lines": builder.empty((items, 3, line), torch.float32), "line_length": line}
    kernel = Kernel(
        "video/colour/convert_cpu.cl",
        resamples=conversion.resamples,
        arrangement=format.arrangement,
        halved=bool(format.shift_x),
    )
    builder.launch(
        kernel,
        [items],
        [1],
        writes=["out", "lines"],
        band=band,
        first_block=first_block,
        source_end=columns.end,
        **arguments,
    )
