"""Plans a pooling and its gradient. Each work-item gathers what it writes, so no two ever collide."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.kernels.copy import contiguous
from torch_ocl.ops.pooling.windows import Windows
from torch_ocl.plan import Builder, Divisor, Kernel, Tensor, require
from torch_ocl.plan.layout import Shape, ceil_div


@dataclass(frozen=True)
class Average:
    counts_padding: bool = False
    divisor: int | None = None


def max_pool(p: Builder, x: Tensor, windows: Windows, order: Shape) -> tuple[Tensor, Tensor]:
    sizes = windows.pooled_sizes(x)
    y, indices = p.empty(sizes, x.dtype, order), p.empty(sizes, torch.int64, order)
    _launch(p, "forward", windows, y, x, indices, None)
    return y, indices


def average_pool(p: Builder, x: Tensor, windows: Windows, order: Shape, average: Average) -> Tensor:
    y = p.empty(windows.pooled_sizes(x), x.dtype, order)
    _launch(p, "forward", windows, y, x, None, average)
    return y


def pool_backward(p: Builder, grad: Tensor, x: Tensor, windows: Windows, order: Shape, how: Tensor | Average) -> Tensor:
    """`how` is a max pooling's indices, or the kind of average."""
    require((grad.sizes, grad.dtype) == (windows.pooled_sizes(x), x.dtype), "the gradient does not match the output")
    grad_x = p.empty(x.sizes, x.dtype, order)
    if isinstance(how, Average):
        _launch(p, "backward", windows, grad_x, grad, None, how)
    else:
        require((how.sizes, how.dtype) == (grad.sizes, torch.int64), "the indices do not match the output")
        _launch(p, "backward", windows, grad_x, grad, contiguous(p, how, order), None)
    return grad_x


def _launch(
    p: Builder,
    direction: str,
    windows: Windows,
    target: Tensor,
    source: Tensor,
    indices: Tensor | None,
    average: Average | None,
) -> None:
    """Works through the dense `target` in memory order, a vector of its innermost dimension at a time."""
    rank = windows.rank
    if target.ndim == rank + 1:
        target, source, indices = target.unsqueeze(0), source.unsqueeze(0), indices and indices.unsqueeze(0)
    is_channels_last = not target.is_contiguous
    order = (0, *range(2, rank + 2), 1) if is_channels_last else tuple(range(rank + 2))
    source = contiguous(p, source, order)
    *outer, inner = (target.sizes[dim] for dim in order)
    if is_channels_last:
        width = _width(p, inner, source, indices)
    else:
        width = _width(p, inner, target, None) if direction == "backward" else 1
    arguments: dict[str, Any] = {
        "target": target,
        "source": source,
        "indices": indices,
        "channels": Divisor(target.sizes[1]),
        "vectors": Divisor(inner // width),
        "divisor": average and average.divisor,
        **windows.arguments,
    }
    if direction == "backward" and indices and not p.device.is_gpu and not is_channels_last and _adds_exactly(target):
        planes = math.prod(target.sizes[:2])
        p.launch(Kernel("ops/pooling/scatter_planes.cl"), [planes], [1], **arguments)
        return
    kernel = Kernel(
        f"ops/pooling/{direction}.cl",
        rank=rank,
        unrolled=windows.unrolled,
        is_channels_last=is_channels_last,
        width=width,
        counts_padding=bool(average and average.counts_padding),
    )
    # A CPU's work-item takes the whole innermost dimension.
    count = math.prod(outer) * (inner // width if p.device.is_gpu else min(inner, 1))
    local = p.device.group_size if p.device.is_gpu else 1
    p.launch(kernel, [ceil_div(count, local)], [local], count=count, **arguments)


def _width(p: Builder, inner: int, values: Tensor, indices: Tensor | None) -> int:
    if p.device.is_gpu and indices and indices.alignment < 16:
        return 1
    widest = (values.alignment if p.device.is_gpu else 32) // values.dtype.itemsize
    return math.gcd(inner, min(8, max(widest, 1)))


def _adds_exactly(tensor: Tensor) -> bool:
    """Whether sums may build up in the tensor itself."""
    return tensor.dtype not in (torch.float16, torch.bfloat16)
