"""`histogram` and `histogramdd`. Each value is searched for among the returned edges, so the two agree."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ocl.plan import decomposition, require

Range = Sequence[float] | None


@decomposition("histogram.bin_ct")
def histogram(x: Tensor, bins: int, *, range: Range, weight: Tensor | None, density: bool) -> tuple[Tensor, Tensor]:
    (edges,) = even_edges(x.reshape(-1, 1), [bins], range=range, weight=None, density=density)
    return histogram_by_edges(x, edges, weight=weight, density=density)


@decomposition("histogram.bins_tensor")
def histogram_by_edges(x: Tensor, edges: Tensor, *, weight: Tensor | None, density: bool) -> tuple[Tensor, Tensor]:
    weight = None if weight is None else weight.reshape(-1)
    return count(x.reshape(-1, 1), [edges], weight=weight, density=density), edges.clone()


@decomposition("_histogramdd_from_bin_cts")
def count_evenly(points: Tensor, bins: Sequence[int], *, range: Range, weight: Tensor | None, density: bool) -> Tensor:
    edges = even_edges(points, bins, range=range, weight=weight, density=density)
    return count(points, edges, weight=weight, density=density)


@decomposition("_histogramdd_bin_edges")
def even_edges(
    points: Tensor, bins: Sequence[int], *, range: Range, weight: Tensor | None, density: bool
) -> list[Tensor]:
    rows = _rows(points, len(bins))
    if range is None:
        range = torch.stack(rows.aminmax(dim=0), 1).flatten().tolist() if len(rows) else [0, 1] * len(bins)
    require(len(range) == 2 * len(bins), "each dimension needs two bounds")
    edges = []
    for number, low, high in zip(bins, range[::2], range[1::2], strict=True):
        require(number > 0 and math.isfinite(low) and math.isfinite(high) and low <= high, "wrong bins or range")
        margin = 0.5 if low == high else 0
        edges.append(torch.linspace(low - margin, high + margin, number + 1, dtype=rows.dtype, device=rows.device))
    return edges


@decomposition("_histogramdd_from_bin_tensors")
def count(points: Tensor, edges: Sequence[Tensor], *, weight: Tensor | None, density: bool) -> Tensor:
    rows = _rows(points, len(edges))
    require(all(own.ndim == 1 and len(own) > 1 and own.dtype == rows.dtype for own in edges), "wrong edges")
    require(weight is None or (weight.shape, weight.dtype) == (points.shape[:-1], rows.dtype), "wrong weights")
    sizes = [len(own) - 1 for own in edges]
    spare = math.prod(sizes)  # the bin of all that lies outside
    places, is_inside = rows.new_zeros((), dtype=torch.int64), rows.new_ones((), dtype=torch.bool)
    for values, own in zip(rows.t().contiguous(), edges, strict=True):
        places = places * (len(own) - 1) + torch.searchsorted(own[1:-1].contiguous(), values, right=True)
        is_inside = is_inside & (values >= own[0]) & (values <= own[-1])
    terms = places.new_ones(()).expand(len(rows)) if weight is None else weight.reshape(-1)
    totals = terms.new_zeros(spare + 1).index_add_(0, places.where(is_inside, spare), terms)
    totals = totals[:spare].view(sizes).to(rows.dtype, copy=True)
    if density:
        totals /= totals.sum()
        for dim, own in enumerate(edges):
            totals /= own.diff().view(-1, *[1] * (len(edges) - dim - 1))
    return totals


def _rows(points: Tensor, dimensions: int) -> Tensor:
    require(points.ndim >= 2 and points.size(-1) == dimensions > 0, "each dimension needs its bins")
    require(points.dtype in (torch.float32, torch.float64), "expected float32 or float64")
    return points.reshape(-1, dimensions)
