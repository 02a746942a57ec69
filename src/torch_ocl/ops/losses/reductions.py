"""The `reduction` argument of every loss."""

from collections.abc import Mapping
from typing import Any

import torch

from torch_ocl.kernels.reduction import Operand, reduce_elements
from torch_ocl.kernels.reduction.reducers import sums
from torch_ocl.plan import Builder, View

NONE, MEAN, SUM = range(3)


def total_loss(
    p: Builder, term: str, dtype: torch.dtype, inputs: Mapping[str, Operand], reduction: int, **arguments: Any
) -> View:
    """The mean or the sum of an expression of the inputs."""
    loss = p.empty((), dtype)
    dims = range(max(tensor.ndim for tensor in inputs.values() if isinstance(tensor, View)))
    report = "loss = a.sum / n;" if reduction == MEAN else "loss = a.sum;"
    reduce_elements(p, sums(sum=term, vectors=not arguments), dtype, dims, inputs, {"loss": loss}, report, **arguments)
    return loss
