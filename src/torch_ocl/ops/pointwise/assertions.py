"""Checks that run on the device, and raise at the next synchronisation."""

import torch

from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.plan import Builder, Failure, View, planner, require


@planner("_assert_async", "_assert_async.msg")
def assert_async(p: Builder, self: View, message: str = "") -> None:
    require(self.numel == 1, "the condition must have exactly one element")
    failure = Failure(message or "Expected Tensor with single nonzero value, but got zero", is_index_error=False)
    unused = p.empty(self.sizes, torch.bool)
    map_elements(p, "out = a; if (!a) RAISE(failure);", torch.bool, {"out": unused}, {"a": self}, failure=failure)
