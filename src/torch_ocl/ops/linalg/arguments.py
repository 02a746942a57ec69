"""What the factorisations ask of their arguments."""

import math
from collections.abc import Sequence

import torch

from torch_ocl.linalg.matrices import working_copy
from torch_ocl.plan import Builder, View, require
from torch_ocl.plan.layout import broadcast_sizes

DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)


def check_matrices(p: Builder, first: View, *others: View, square: bool = False) -> None:
    """`square` concerns the first."""
    require(all(tensor.ndim >= 2 for tensor in (first, *others)), "expected matrices")
    require(first.dtype in DTYPES and all(other.dtype == first.dtype for other in others), "wrong dtype")
    require(not square or first.sizes[-1] == first.sizes[-2], "expected square matrices")
    p.check_dtype(first.dtype.to_real())


def check_system(p: Builder, a: View, b: View, left: bool = True) -> Sequence[int]:
    """Gives the batch's sizes."""
    check_matrices(p, a, b, square=True)
    require(a.sizes[-1] == b.sizes[-2 if left else -1], "the sizes do not match")
    return broadcast_sizes(a.sizes[:-2], b.sizes[:-2])


def readable(p: Builder, tensor: View, batch: Sequence[int]) -> View:
    """The matrices, broadcast to `batch`, with any strides. They are copied only if they must be."""
    sizes = tensor.sizes[-2:]
    is_viewable = tensor.numel and math.prod(batch) and not tensor.is_neg  # PyTorch leaves some ops to apply the bit
    viewed = tensor.expand((*batch, *sizes)).try_view((math.prod(batch), *sizes)) if is_viewable else None
    return viewed or working_copy(p, tensor, batch)
