"""Plans a pooling and its gradient. Each work-item gathers what it writes, so no two ever collide."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.kernels.copy import contiguous, to_dtype
from torch_ocl.kernels.loops import LONGEST_PLAIN_SUM, launch_loops
from torch_ocl.ops.pooling.windows import Windows
from torch_ocl.plan import Builder, Divisor, Kernel, View, require
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import Shape, channels_last_order
from torch_ocl.runtime.parameters import NARROW_INDEX_LIMIT

ROW_BYTES = 8  # of results in a row for each of a GPU's work-items, so that enough loads are in flight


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
    if isinstance(how, Average):
        return _launch(p, "backward", windows, p.empty(x.sizes, x.dtype, order), grad, how)
    require((how.sizes, how.dtype) == (grad.sizes, torch.int64), "the indices do not match the output")
    if not p.device.is_gpu and order == tuple(range(x.ndim)):
        return scatter_planes(p, grad, how, x.sizes, math.prod(x.sizes[: -windows.rank]))
    return _launch(p, "backward", windows, p.empty(x.sizes, x.dtype, order), grad, contiguous(p, how, order))


def scatter_planes(p: Builder, grad: View, indices: View, sizes: Shape, planes: int) -> View:
    """A max pooling's contiguous gradient, whatever its windows were. It suits a CPU."""
    grad_x = p.empty(sizes, compute_dtype(grad.dtype))
    launch_loops(
        p,
        Kernel("ops/pooling/scatter_planes.cl"),
        planes,
        writes=["grad_x"],
        grad_x=grad_x,
        grad=contiguous(p, grad),
        indices=contiguous(p, indices),
        inputs=grad_x.numel // max(planes, 1),
        outputs=grad.numel // max(planes, 1),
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
    elif is_channels_last:
        width = _width(p, inner, source, indices)
        if p.device.is_gpu and indices and direction == "backward":
            width = min(width, 4)  # neighbouring work-items' loads of indices stay close together
    elif p.device.is_gpu and direction == "forward" and windows.unrolled:
        width = math.gcd(inner, max(1, ROW_BYTES // target.dtype.itemsize))
    else:
        # A CPU mispredicts its way through a scalar maximum.
        is_cpu_maximum = not p.device.is_gpu and indices and windows.slides
        width = _width(p, inner, target, None) if direction == "backward" or is_cpu_maximum else 1
    arguments: dict[str, Any] = {
        "target": target,
        "source": source,
        "indices": indices,
        "channels": Divisor(target.sizes[1]),
        "vectors": Divisor(inner // width),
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
        counts_padding=bool(average and average.counts_padding),
        is_long=bool(average) and target.dtype.is_floating_point and terms > LONGEST_PLAIN_SUM,
    )
    # A CPU's work-item takes the whole innermost dimension.
    count = math.prod(outer) * (inner // width if p.device.is_gpu else min(inner, 1))
    launch_loops(p, kernel, count, writes=["target", "indices"] if direction == "forward" else ["target"], **arguments)
    return result


def _width(p: Builder, inner: int, values: View, indices: View | None) -> int:
    if p.device.is_gpu and indices and indices.alignment < 16:
        return 1
    widest = (values.alignment if p.device.is_gpu else 32) // values.dtype.itemsize
    return math.gcd(inner, min(8, max(widest, 1)))
