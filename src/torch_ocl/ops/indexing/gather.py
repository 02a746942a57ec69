"""Reads through one index tensor."""

from dataclasses import replace

import torch

from torch_ocl.kernels.copy import reshape
from torch_ocl.kernels.indexed import elements_along, gather, slices_along
from torch_ocl.ops.indexing.checks import at_least_1d, check_element_index, check_vector_index, forbid_overlap
from torch_ocl.plan import Builder, View, planner, require
from torch_ocl.plan.layout import wrap_dim


@planner("gather")
def gather_(p: Builder, self: View, dim: int, index: View, *, sparse_grad: bool) -> View:
    dim = wrap_dim(dim, self.ndim)
    if not index.numel:
        return p.empty(index.sizes, self.dtype)
    forbid_overlap(p, self)
    check_element_index(at_least_1d(self), dim, at_least_1d(index))
    return gather(p, elements_along(at_least_1d(self), dim, at_least_1d(index))).view(index.sizes)


@planner("index_select")
def index_select(p: Builder, self: View, dim: int, index: View) -> View:
    dim = wrap_dim(dim, self.ndim)
    check_vector_index(index)
    forbid_overlap(p, self, index)
    require(self.ndim or index.numel == 1, "a scalar takes exactly one index")
    require(at_least_1d(self).sizes[dim] or not index.numel, "the indexed dimension is empty")
    out = gather(p, slices_along(at_least_1d(self), dim, at_least_1d(index)))
    return out if self.ndim else out.view(())


@planner("take")
def take(p: Builder, self: View, index: View) -> View:
    require(index.dtype == torch.int64, "the index must be int64")
    forbid_overlap(p, self, index)
    return gather(p, replace(slices_along(reshape(p, self, [self.numel]), 0, index), wraps=True))
