"""Random permutations and weighted draws."""

import math

import torch

from torch_ocl.kernels.copy import to_dtype
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.scan import running_sum
from torch_ocl.kernels.sort import sort_rows
from torch_ocl.plan import Builder, Divisor, Failure, Kernel, Philox, Tensor, planner, require
from torch_ocl.plan.dtypes import compute_dtype

_RANDOM_KEYS = Kernel("ops/ordering/random_keys.cl")
_BAD_WEIGHT = Failure("probability tensor contains either `inf`, `nan` or element < 0", is_index_error=False)
_BAD_TOTAL = Failure("invalid multinomial distribution (sum of probabilities <= 0, or not finite)", False)


@planner("randperm", "randperm.generator")
def randperm(p: Builder, n: int, *, dtype: torch.dtype | None) -> Tensor:
    dtype = dtype or torch.int64
    p.check_dtype(dtype)
    require(dtype != torch.bool, "bool cannot hold a permutation")
    largest = 2 / torch.finfo(dtype).eps if dtype.is_floating_point else torch.iinfo(dtype).max
    require(n >= 0 and (n - 1 <= largest or dtype == torch.bfloat16), "n is negative, or too large for the dtype")
    keys = p.empty((1, n), torch.int64)  # 64 bits make a tie, which would bias the order, unlikely
    p.launch_each(_RANDOM_KEYS, n, writes=["keys"], keys=keys, weights=None, random=Philox(1))
    return to_dtype(p, sort_rows(p, keys)[1].view([n]), dtype)


@planner("multinomial")
def multinomial(p: Builder, self: Tensor, samples: int, replacement: bool) -> Tensor:
    require(self.ndim in (1, 2) and self.dtype.is_floating_point, "expected a floating-point vector or matrix")
    rows, categories = math.prod(self.sizes[:-1]), self.sizes[-1]
    require(0 < categories <= 1 << 24, "the number of categories is out of range")
    require(samples > 0 and (replacement or samples <= categories), "the number of samples is out of range")
    weights = p.empty((rows, categories), compute_dtype(self.dtype))
    code = "if (!(a >= 0) || isinf(a)) RAISE(failure); out = a;"
    map_elements(p, code, self.dtype, {"out": weights}, {"a": self}, failure=_BAD_WEIGHT)
    draw = _with_replacement if replacement or samples == 1 else _without_replacement
    return draw(p, weights, samples).view((*self.sizes[:-1], samples))


def _with_replacement(p: Builder, weights: Tensor, samples: int) -> Tensor:
    out = p.empty((weights.sizes[0], samples), torch.int64)
    p.launch_each(
        Kernel("ops/ordering/draw.cl"),
        out.numel,
        weights=weights,
        sums=running_sum(p, weights, 1),
        categories=weights.sizes[1],
        samples=Divisor(samples),
        out=out,
        random=Philox(1),
        failure=_BAD_TOTAL,
    )
    return out


def _without_replacement(p: Builder, weights: Tensor, samples: int) -> Tensor:
    keys = p.empty_like(weights)
    p.launch_each(_RANDOM_KEYS, keys.numel, writes=["keys"], keys=keys, weights=weights, random=Philox(1))
    winners, out = sort_rows(p, keys, descending=True, keep=samples)
    first = winners.select(1, 0)
    code = "if (a == -INFINITY) RAISE(failure); out = a;"
    map_elements(p, code, keys.dtype, {"out": first}, {"a": first}, failure=_BAD_TOTAL)
    return out
