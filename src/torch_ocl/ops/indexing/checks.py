"""Argument checks that the indexing ops share."""

import torch

from torch_ocl.plan import Builder, View, require

INDEX_DTYPES = (torch.int64, torch.int32)


def at_least_1d(tensor: View) -> View:
    return tensor if tensor.ndim else tensor.unsqueeze(0)


def forbid_overlap(p: Builder, *tensors: View) -> None:
    """PyTorch refuses a destination that is one of these, where it can tell."""
    is_overwritten = any(p.aliases.get(tensor.memory) and tensor.is_dense for tensor in tensors)
    require(not is_overwritten, "a destination is an input")


def check_element_index(self: View, dim: int, index: View) -> None:
    """For gather and scatter, with tensors of at least one dimension."""
    require(index.dtype in INDEX_DTYPES, "the index must be int32 or int64")
    require(index.ndim == self.ndim, "the index must have the input's number of dimensions")
    fits = all(axis == dim or index.sizes[axis] <= self.sizes[axis] for axis in range(self.ndim))
    require(fits, "the index is larger than the input")


def check_vector_index(index: View, dtypes: tuple[torch.dtype, ...] = INDEX_DTYPES) -> None:
    require(index.ndim <= 1, "the index must be a vector")
    require(index.dtype in dtypes, "the index has the wrong dtype")
