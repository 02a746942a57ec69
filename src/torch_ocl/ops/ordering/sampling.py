"""Random permutations and weighted draws."""

import math

import torch

from torch_ocl.kernels.copy import contiguous, to_dtype
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.reduction import Sweep, reduce_elements
from torch_ocl.kernels.reduction.reducers import sums
from torch_ocl.kernels.scan import running_sum
from torch_ocl.kernels.sort import sort_rows, sorted_values
from torch_ocl.kernels.sort.keys import DIGIT_BITS
from torch_ocl.plan import Builder, Divisor, Failure, Kernel, Philox, View, planner, require
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import round_up

_PERMUTATION = "ops/ordering/permutation.cl"
_BAD_WEIGHT = Failure("probability tensor contains either `inf`, `nan` or element < 0", is_index_error=False)
_BAD_TOTAL = Failure("invalid multinomial distribution (sum of probabilities <= 0)", False)


@planner("randperm", "randperm.generator")
def randperm(p: Builder, n: int, *, dtype: torch.dtype | None) -> View:
    dtype = dtype or torch.int64
    p.check_dtype(dtype)
    require(dtype != torch.bool, "bool cannot hold a permutation")
    largest = 2 / torch.finfo(dtype).eps if dtype.is_floating_point else torch.iinfo(dtype).max
    require(n >= 0 and (n - 1 <= largest or dtype == torch.bfloat16), "n is negative, or too large for the dtype")
    # The order is that of 64-bit keys, since a tie would bias it. Few are left undecided by their leading bits.
    key_bits = min(round_up(n.bit_length() + 2, DIGIT_BITS), 32)
    leading, keys = p.empty((1, n), torch.uint32), p.empty([n], torch.uint64)
    out = p.empty([n], torch.int64)
    p.launch_each(
        Kernel(_PERMUTATION),
        n,
        writes=["leading", "keys"],
        leading=leading,
        keys=keys,
        shift=64 - key_bits,
        random=Philox(1),
        out=None,
    )
    ordered, positions = sorted_values(p, leading, key_bits, wants_positions=True)
    p.launch_each(Kernel(_PERMUTATION), n, leading=ordered, keys=keys, positions=positions, out=out)
    return to_dtype(p, out, dtype)


@planner("multinomial")
def multinomial(p: Builder, self: View, samples: int, replacement: bool) -> View:
    require(self.ndim in (1, 2) and self.dtype.is_floating_point, "expected a floating-point vector or matrix")
    rows, categories = math.prod(self.sizes[:-1]), self.sizes[-1]
    require(0 < categories <= 1 << 24, "the number of categories is out of range")
    require(samples > 0 and (replacement or samples <= categories), "the number of samples is out of range")
    weights = contiguous(p, self).view((rows, categories))
    draw = _with_replacement if replacement or samples == 1 else _without_replacement
    return draw(p, weights, samples).view((*self.sizes[:-1], samples))


def _with_replacement(p: Builder, weights: View, samples: int) -> View:
    out = p.empty((weights.sizes[0], samples), torch.int64)
    p.launch_each(
        Kernel("ops/ordering/draw.cl"),
        out.numel,
        sums=running_sum(p, _shares(p, weights), 1),
        categories=weights.sizes[1],
        samples=Divisor(samples),
        out=out,
        random=Philox(1),
        failure=_BAD_TOTAL,
    )
    return out


def _shares(p: Builder, weights: View) -> View:
    """Each weight's whole share of 2^62. Their running sums are exact, where floats would lose a small weight."""
    shares = p.empty(weights.sizes, torch.int64)
    reducer = sums(sum="MAX(x, -x)", scaled="MAX(x, -x) * 0x1p-32f", vectors=False)
    shared = {"scale": "a.sum == INFINITY ? 0x1p-32f : 1", "total": "a.sum == INFINITY ? a.scaled : a.sum"}
    code = """
        const bool is_valid = x >= 0 && total < INFINITY;
        if (!is_valid) RAISE(failure);
        share = !is_valid ? 1 : total > 0 ? x * scale / total * 0x1p62f : 0;"""
    sweep = Sweep(code, {"share": shares}, shared)
    reduce_elements(p, reducer, weights.dtype, [1], {"x": weights}, {}, sweep=sweep, failure=_BAD_WEIGHT)
    return shares


def _without_replacement(p: Builder, weights: View, samples: int) -> View:
    keys = p.empty(weights.sizes, torch.int64)
    kernel = Kernel("ops/ordering/random_keys.cl", compute=compute_dtype(weights.dtype))
    p.launch_each(
        kernel, keys.numel, writes=["keys"], keys=keys, weights=weights, random=Philox(1), failure=_BAD_WEIGHT
    )
    winners, out = sort_rows(p, keys, descending=True, keep=samples)
    first = winners.select(1, 0)
    code = "if (a == LONG_MIN) RAISE(failure); out = a;"
    map_elements(p, code, keys.dtype, {"out": first}, {"a": first}, failure=_BAD_TOTAL)
    return out
