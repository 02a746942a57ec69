"""`torch.distributed` on ocl tensors, over stock Gloo. Each tensor is staged through pinned host memory.

A call downloads its inputs itself, so that Gloo meets the collectives in the program's order, CPU tensors' included.
Gloo then works in its own threads, and the results are uploaded as they arrive.
"""

from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.runtime.native import core
from torch_ocl.runtime.torch_internals import tree_leaves, tree_map_only

# Every op writes only to its first argument. These also read it; the rest overwrite it.
_IN_PLACE = ("allreduce_", "allreduce_coalesced_", "broadcast_", "reduce_", "barrier")
_WITH_OUTPUT = (
    *("allgather_", "_allgather_base_", "allgather_coalesced_", "allgather_into_tensor_coalesced_"),
    *("reduce_scatter_", "_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_"),
    *("gather_", "scatter_", "alltoall_", "alltoall_base_", "recv_", "recv_any_source_"),
)

Stock = Callable[..., Any]  # PyTorch's own kernel, which hands the tensors to the group's backend for this device


def kernels() -> dict[str, Callable[..., Any]]:
    """For each c10d op, a function of the stock kernel and the op's arguments."""
    return {
        **dict.fromkeys(_IN_PLACE, lambda stock, *arguments: _collective(stock, _download(arguments[0]), arguments)),
        **dict.fromkeys(_WITH_OUTPUT, lambda stock, *arguments: _collective(stock, _blank(arguments[0]), arguments)),
        "send": lambda stock, *arguments: stock(*_download(arguments)),
    }


def _download(tree: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: _blank(tensor).copy_(tensor.detach()), tree)


def _blank(tree: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: torch.empty_like(tensor, device="cpu", pin_memory=True), tree)


def _collective(stock: Stock, staged: Any, arguments: tuple[Any, ...]) -> Any:
    returned = stock(staged, *_download(arguments[1:]))
    on_host = returned[1] if isinstance(returned, tuple) else returned
    work = core.upload_after(on_host, tree_leaves(staged), [tensor.data for tensor in tree_leaves(arguments[0])])
    return (arguments[0], work) if isinstance(returned, tuple) else work
