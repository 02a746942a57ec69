"""Plans a pooling and its gradient. Each work-item gathers what it writes, so no two ever collide."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.kernels.copy import contiguous, to_dtype
from torch_ocl.kernels.loops import LONGEST_PLAIN_SUM, launch_loops
from torch_ocl.ops.pooling.windows import Windows
from torch_ocl.ops.spatial.resampling import AREA, Axis, resample
from torch_ocl.plan import Builder, Divisor, Kernel, View, require
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import Shape, ceil_div, channels_last_order
from torch_ocl.runtime.parameters import NARROW_INDEX_LIMIT

ROW_BYTES = 8  # of results in a row for each of a GPU's work-items, so that enough loads are in flight
SCATTERED_CHANNELS = 64  # of a channels-last image, for each of a CPU's work-items


@dataclass(frozen=True)
class Average:
    counts_padding: bool = False
    divisor: int | None = None


def max_pool(p: Builder, x: View, windows: Windows, order: Shape) -> tuple[View, View]:
    sizes = windows.pooled_sizes(x)
    y, indices = p.empty(sizes, x.dtype, order), p.empty(sizes, torch.int64, order)
    return _launch(p, "forward", windows, y, x, indices), indices


def average_pool(p: Builder, x: View, windows: Windows, order: Shape, average: Average) -> View:
    return _launch(p, "forward", windows, p.empty(windows.pooled_sizes(x), x.dtype, order), x, average)


def pool_backward(p: Builder, grad: View, x: View, windows: Windows, order: Shape, how: View | Average) -> View:
    """`how` is a max pooling's indices, or the kind of average."""
    require((grad.sizes, grad.dtype) == (windows.pooled_sizes(x), x.dtype), "the gradient does not match the output")
    if isinstance(how, Average) and not p.device.is_gpu and not windows.slides and x.ndim == windows.rank + 2:
        sizes = zip(windows.input_sizes, windows.output_sizes, strict=True)
        axes = [Axis(AREA, inputs, outputs, inputs / outputs) for inputs, outputs in sizes]
        return resample(p, contiguous(p, grad, order), axes, order, is_transposed=True)
    if isinstance(how, Average):
        return _launch(p, "backward", windows, p.empty(x.sizes, x.dtype, order), grad, how)
    require((how.sizes, how.dtype) == (grad.sizes, torch.int64), "the indices do not match the output")
    if not p.device.is_gpu:
        return scatter_planes(p, grad, how, x.sizes, windows.rank, order)
    return _launch(p, "backward", windows, p.empty(x.sizes, x.dtype, order), grad, contiguous(p, how, order))


def scatter_planes(p: Builder, grad: View, indices: View, sizes: Shape, rank: int, order: Shape | None = None) -> View:
    """A max pooling's gradient, whatever its windows were. It suits a CPU."""
    grad_x = p.empty(sizes, compute_dtype(grad.dtype), order)
    channels = 1 if grad_x.is_contiguous else sizes[1]
    launch_loops(
        p,
        Kernel("ops/pooling/scatter_planes.cl", has_channels=channels > 1),
        math.prod(sizes[:-rank]) // channels * ceil_div(channels, SCATTERED_CHANNELS),
        writes=["grad_x"],
        grad_x=grad_x,
        grad=contiguous(p, grad, order),
        indices=contiguous(p, indices, order),
        inputs=math.prod(sizes[-rank:]),
        outputs=math.prod(grad.sizes[-rank:]),
        channels=channels,
        strip=SCATTERED_CHANNELS,
    )
    return to_dtype(p, grad_x, grad.dtype)


def _launch(p: Builder, direction: str, windows: Windows, result: View, source: View, how: View | Average) -> View:
    """Works through the dense `result` in memory order, a vector of its innermost dimension at a time."""
    indices, average = (None, how) if isinstance(how, Average) else (how, None)
    rank, target = windows.rank, result
    if target.ndim == rank + 1:
        target, source, indices = target.unsqueeze(0), source.unsqueeze(0), indices and indices.unsqueeze(0)
    is_channels_last = not target.is_contiguous
    order = channels_last_order(rank + 2) if is_channels_last else tuple(range(rank + 2))
    source = contiguous(p, source, order)
    *outer, inner = (target.sizes[dim] for dim in order)
    if compute_dtype(target.dtype) != torch.float32 or max(source.numel, target.numel) >= NARROW_INDEX_LIMIT:
        width = 1  # vectors of values and of places must have lanes of one size
    elif not p.device.is_gpu:
        width = _cpu_width(direction, windows, inner, is_channels_last, is_maximum=bool(indices))
    elif is_channels_last:
        width = _gpu_width(inner, source, indices)
        if indices and direction == "backward":
            width = min(width, 4)  # neighbouring work-items' loads of indices stay close together
    elif direction == "forward" and windows.unrolled:
        width = math.gcd(inner, max(1, ROW_BYTES // target.dtype.itemsize))
    else:
        width = _gpu_width(inner, target, None) if direction == "backward" else 1
    arguments: dict[str, Any] = {
        "target": target,
        "source": source,
        "indices": indices,
        "channels": Divisor(target.sizes[1]),
        "vectors": Divisor(ceil_div(inner, width)),
        "row_size": None if p.device.is_gpu else inner,
        "divisor": average and average.divisor,
        **windows.arguments,
    }
    terms = windows.most_inputs if direction == "forward" else windows.most_outputs
    kernel = Kernel(
        f"ops/pooling/{direction}.cl",
        rank=rank,
        unrolled=windows.unrolled,
        is_channels_last=is_channels_last,
        width=width,
        skips_edges=direction == "forward" and not p.device.is_gpu and windows.are_inside,
        counts_padding=bool(average and average.counts_padding),
        is_long=bool(average) and target.dtype.is_floating_point and terms > LONGEST_PLAIN_SUM,
    )
    # A CPU's work-item takes the whole innermost dimension.
    count = math.prod(outer) * (inner // width if p.device.is_gpu else min(inner, 1))
    launch_loops(p, kernel, count, writes=["target", "indices"] if direction == "forward" else ["target"], **arguments)
    return result


def _gpu_width(inner: int, values: View, indices: View | None) -> int:
    if indices and indices.alignment < 16:
        return 1
    return math.gcd(inner, min(8, max(values.alignment // values.dtype.itemsize, 1)))


def _cpu_width(direction: str, windows: Windows, inner: int, is_channels_last: bool, is_maximum: bool) -> int:
    if direction == "forward" and not is_channels_last and not (is_maximum and windows.slides):
        return 1  # gathering along a row pays only for a maximum, whose scalar branches are mispredicted
    if direction == "backward" and not is_channels_last and windows.unrolled:
        return math.gcd(inner, 8)  # its loop counts on vectors that start at multiples of their width
    return 8 if inner >= 8 else math.gcd(inner, 8)
