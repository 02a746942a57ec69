"""`torch.distributed` on ocl tensors, over stock Gloo. Each tensor is staged through host memory.

A collective is over when its call returns, `async_op` or not. Sends and receives stay asynchronous, since two ranks
may both send before they receive.
"""

import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from torch_ocl.runtime.torch_internals import tree_leaves, tree_map_only

# Every op writes only to its first argument. These also read it; the rest overwrite it.
_IN_PLACE = ("allreduce_", "allreduce_coalesced_", "broadcast_", "reduce_", "barrier")
_WITH_OUTPUT = (
    *("allgather_", "_allgather_base_", "allgather_coalesced_", "allgather_into_tensor_coalesced_"),
    *("reduce_scatter_", "_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_"),
    *("gather_", "scatter_", "alltoall_", "alltoall_base_"),
)

Stock = Callable[..., Any]  # PyTorch's own kernel, which hands the tensors to the group's backend for this device


def kernels() -> dict[str, Callable[..., Any]]:
    """For each c10d op, a function of the stock kernel and the op's arguments."""
    return {
        **dict.fromkeys(_IN_PLACE, lambda stock, *arguments: _collective(stock, _download(arguments[0]), arguments)),
        **dict.fromkeys(_WITH_OUTPUT, lambda stock, *arguments: _collective(stock, _blank(arguments[0]), arguments)),
        "send": lambda stock, *arguments: stock(*_download(arguments)),
        "recv_": _receive,
        "recv_any_source_": _receive,
    }


def _download(tree: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu(), tree)


def _blank(tree: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: torch.empty_like(tensor, device="cpu"), tree)


def _upload(staged: Any, tensors: Any) -> None:
    for host, tensor in zip(tree_leaves(staged), tree_leaves(tensors), strict=True):
        tensor.data.copy_(host)
        host.data = tensor.data  # Gloo's future holds `host`, and must give the device's tensor


def _collective(stock: Stock, staged: Any, arguments: tuple[Any, ...]) -> Any:
    returned = stock(staged, *_download(arguments[1:]))
    work = returned[1] if isinstance(returned, tuple) else returned
    if work is not None:
        dist.Work.unbox(work).wait()
    _upload(staged, arguments[0])
    return (arguments[0], work) if isinstance(returned, tuple) else work


class _Receipt(dist.Work):
    """Uploads the message when it is waited for."""

    # Only its Python object has these methods, so that must live until the op's caller has taken it.
    newest = threading.local()

    def __init__(self, work: dist.Work, staged: list[torch.Tensor], tensors: list[torch.Tensor]) -> None:
        super().__init__()
        self._work = work
        self._pending: tuple[Any, Any] | None = (staged, tensors)
        self.newest.receipt = self

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        if self._pending:
            if not self._work.wait(timeout):
                return False
            _upload(*self._pending)
            self._pending = None
        return True

    def is_completed(self) -> bool:
        return self._pending is None

    def _source_rank(self) -> int:
        return self._work._source_rank()


def _receive(stock: Stock, tensors: list[torch.Tensor], *arguments: Any) -> Any:
    staged = _blank(tensors)
    return _Receipt(dist.Work.unbox(stock(staged, *arguments)), staged, tensors).boxed()
