"""A small function for each family of kernels. Odd sizes reach the edges of tiles and vectors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

Results = Iterable[Tensor]
Function = Callable[..., Results]

_ALLOWED = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


@dataclass(frozen=True)
class Family:
    function: Function
    shapes: tuple[tuple[int, ...], ...]  # of its inputs, which are drawn from a normal distribution
    dtype: torch.dtype
    has_gradients: bool
    allowed: float  # the error's norm, relative to the exact result's


FAMILIES: dict[str, Family] = {}


def _family(
    name: str,
    *shapes: tuple[int, ...],
    dtype: torch.dtype = torch.float32,
    gradients: bool = True,
    allowed: float | None = None,
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FAMILIES[name] = Family(function, shapes, dtype, gradients, allowed or _ALLOWED[dtype])
        return function

    return register


def _indices(count: int, limit: int, like: Tensor) -> Tensor:
    return (torch.arange(count) * 7 % limit).to(like.device)


@_family("copy", (67, 131), gradients=False)
def _copy(x: Tensor) -> Results:
    return x.t().contiguous(), x.float().half(), x.float().bfloat16(), x.int(), torch.cat([x, x[:5]]), x.new_ones(9)


@_family("pointwise", (67, 131), (131,))
def _pointwise(x: Tensor, y: Tensor) -> Results:
    return x * y + x, F.gelu(x), x.tanh(), x.long() // 2


@_family("random", (1 << 18,), gradients=False, allowed=0.02)
def _random(x: Tensor) -> Results:
    """The device draws other numbers than the CPU, so their statistics are compared."""
    uniform, normal, kept = torch.rand_like(x).cpu(), torch.randn_like(x).cpu(), F.dropout(x, 0.25).cpu() != 0
    return uniform.mean(), uniform.std(), normal.std(), normal.mean() + 1, kept.float().mean()


@_family("reduction", (67, 1031))
def _reduction(x: Tensor) -> Results:
    return x.abs().sum(), x.mean(0), x.var(1), x.argmax(1)


@_family("softmax", (67, 1031))
def _softmax(x: Tensor) -> Results:
    return x.softmax(1), F.cross_entropy(x, _indices(67, 1031, x))


@_family("norm", (5, 6, 9, 35), (6,), (35,))
def _norm(x: Tensor, by_channel: Tensor, by_column: Tensor) -> Results:
    return (
        F.batch_norm(x, None, None, by_channel, by_channel, training=True),
        F.layer_norm(x, (35,), by_column, by_column),
    )


@_family("pooling", (3, 5, 19, 23))
def _pooling(x: Tensor) -> Results:
    return F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2)


@_family("resize", (3, 5, 19, 23))
def _resize(x: Tensor) -> Results:
    return F.interpolate(x, (38, 46), mode="bilinear"), F.pad(x, (1, 2, 2, 1), mode="reflect")


@_family("indexing", (53, 37))
def _indexing(x: Tensor) -> Results:
    rows = _indices(200, 53, x)
    return F.embedding(rows, x), x[rows], x.gather(0, rows[:, None].expand(200, 37))


@_family("sort", (5, 1500), gradients=False)
def _sort(x: Tensor) -> Results:
    return x.sort().values, x.topk(7).values, x.cumsum(1), (x > 1).nonzero()


@_family("matmul-bf16", (197, 263), (263, 141), dtype=torch.bfloat16)
@_family("matmul-fp16", (197, 263), (263, 141), dtype=torch.float16)
@_family("matmul", (517, 523), (523, 521))
def _matmul(a: Tensor, b: Tensor) -> Results:
    return a @ b, a[:1] @ b


@_family("convolution", (4, 19, 21, 23), (35, 19, 3, 3), (19, 1, 3, 3))
def _convolution(x: Tensor, weight: Tensor, depthwise: Tensor) -> Results:
    return F.conv2d(x, weight, padding=1), F.conv2d(x, depthwise, stride=2, groups=19)


@_family("attention", *[(2, 3, 77, 64)] * 3)
def _attention(query: Tensor, key: Tensor, value: Tensor) -> Results:
    return [F.scaled_dot_product_attention(query, key, value, is_causal=True)]


@_family("optimizer", (67, 31), (131,), gradients=False)
def _optimizer(*tensors: Tensor) -> Results:
    return *torch._foreach_addcmul(tensors, tensors, tensors, value=0.5), *torch._foreach_norm(tensors)


@_family("bad-index", (5, 3), gradients=False)
def _bad_index(x: Tensor) -> Results:
    try:
        F.embedding(_indices(2, 8, x), x).cpu()
    except IndexError:
        return [x.clone()]
    raise AssertionError("an index out of range went unreported")
