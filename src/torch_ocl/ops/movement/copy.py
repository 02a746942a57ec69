"""Copies and fills."""

from torch_ocl.kernels.copy import copy, fill
from torch_ocl.plan import Builder, Scalar, View, planner, require


@planner("copy_")
def copy_(p: Builder, self: View, source: View, non_blocking: bool) -> View:
    if not all(p.aliases.values()):
        source = copy(p, p.empty_like(source), source)
    return copy(p, self, source)


@planner("_lazy_clone")
def lazy_clone(p: Builder, self: View) -> View:
    """PyTorch can defer the copy only where a storage's pointer is its memory's owner."""
    return copy(p, p.empty_like(self), self)


@planner("fill_.Scalar", "fill_.Tensor", host_scalars=True, writes_expanded=True)
def fill_(p: Builder, self: View, value: Scalar | View) -> View:
    if isinstance(value, View):
        require(value.ndim == 0, "the value must have no dimensions")
        return copy(p, self, copy(p, p.empty_like(value), value) if p.aliases else value)
    p.check_fits(value, self.dtype)
    return fill(p, self, value)


@planner("zero_", writes_expanded=True)
def zero_(p: Builder, self: View) -> View:
    return fill(p, self, 0)
