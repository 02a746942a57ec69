"""The tensors among an op's arguments or results.

PyTorch's pytree functions are slower, and their reference cycles keep tensors alive until a collection.
"""

from collections.abc import Callable
from typing import Any

import torch

_SPARSE_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def is_sparse(tensor: torch.Tensor) -> bool:
    return tensor.layout in _SPARSE_LAYOUTS


def assign_sparse(target: torch.Tensor, source: torch.Tensor) -> None:
    """Gives `target` the sizes and entries of `source`, however many it had."""
    if not target.is_sparse:
        target.resize_as_sparse_(source.to(target.device))
    elif (target.shape, target.sparse_dim()) != (source.shape, source.sparse_dim()):
        target.sparse_resize_and_clear_(source.shape, source.sparse_dim(), source.dense_dim())
    target.copy_(source)


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value) if isinstance(value, torch.Tensor) else value
