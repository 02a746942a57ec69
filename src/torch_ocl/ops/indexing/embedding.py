"""Embedding tables."""

from dataclasses import replace

import torch

from torch_ocl.kernels.copy import fill, reshape, zeros
from torch_ocl.kernels.indexed import SUM, gather, scatter, slices_along
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.ops.indexing.checks import INDEX_DTYPES
from torch_ocl.plan import Builder, View, decomposition, planner, require
from torch_ocl.plan.dtypes import compute_dtype


@planner("embedding")
def embedding(
    p: Builder, weight: View, indices: View, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> View:
    require(weight.ndim == 2, "the weight must be a matrix")
    require(indices.dtype in INDEX_DTYPES, "the indices must be int32 or int64")
    return gather(p, slices_along(weight, 0, indices))


@planner("embedding_dense_backward")
def embedding_dense_backward(
    p: Builder, grad: View, indices: View, num_weights: int, padding_idx: int, scale_grad_by_freq: bool
) -> View:
    require(indices.dtype in INDEX_DTYPES, "the indices must be int32 or int64")
    require(grad.ndim and grad.numel == indices.numel * grad.sizes[-1], "the gradient does not match the indices")
    sizes = num_weights, grad.sizes[-1]
    out = sums = zeros(p, sizes, compute_dtype(grad.dtype) if scale_grad_by_freq else grad.dtype)
    selection = slices_along(sums, 0, indices)
    scatter(p, selection, reshape(p, grad, selection.sizes), SUM)
    if scale_grad_by_freq:
        counts = zeros(p, (num_weights, 1), torch.int32)
        scatter(p, replace(slices_along(counts, 0, indices), failure=None), fill(p, p.empty((), torch.int32), 1), SUM)
        out = sums if sums.dtype == grad.dtype else p.empty(sizes, grad.dtype)
        map_elements(p, "out = uses > 0 ? sum / uses : sum;", sums.dtype, {"out": out}, {"sum": sums, "uses": counts})
    if 0 <= padding_idx < num_weights:
        fill(p, out.select(0, padding_idx), 0)
    return out


@decomposition("embedding_renorm_")
def embedding_renorm_(self: torch.Tensor, indices: torch.Tensor, max_norm: float, norm_type: float) -> torch.Tensor:
    require(self.ndim == 2 and indices.dtype in INDEX_DTYPES, "expected a matrix and integer indices")
    indices = indices.flatten()
    rows = self[indices].to(compute_dtype(self.dtype))
    norms = torch.linalg.vector_norm(rows, norm_type, dim=1, keepdim=True)
    rows = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    # A row that is named twice gets the same values twice.
    return self.index_put_((indices,), rows.to(self.dtype))
