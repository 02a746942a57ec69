"""Tensors that cross to another process. OpenCL cannot share a buffer with one."""

import functools
from collections.abc import Callable
from multiprocessing import reduction
from typing import Any

import numpy as np
import torch

Function = Callable[..., Any]


def send_a_copy(reduce_storage: Function) -> Function:
    @functools.wraps(reduce_storage)
    def reduce(storage: torch.UntypedStorage) -> Any:
        if storage.device.type != "ocl":
            return reduce_storage(storage)
        torch.accelerator.synchronize(storage.device)  # a queue pickles in its own thread, which has another stream
        # Unlike shared memory, plain bytes arrive even if the sender has ended.
        contents = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).cpu().numpy()
        return _upload, (contents, storage.device)

    reduction.ForkingPickler.register(torch.UntypedStorage, reduce)
    return reduce


def _upload(contents: np.ndarray, device: torch.device) -> torch.UntypedStorage:
    return torch.from_numpy(contents).to(device).untyped_storage()


def refuse_to_share(share_memory: Function) -> Function:
    @functools.wraps(share_memory)
    def share(storage: torch.UntypedStorage, *arguments: Any, **keywords: Any) -> Any:
        if storage.device.type == "ocl":
            raise RuntimeError(
                "Processes cannot share an ocl tensor's memory. Share `tensor.cpu()`, or send the tensor as it is, "
                "which gives the other process a copy. To train in several processes, use torch.distributed."
            )
        return share_memory(storage, *arguments, **keywords)

    return share


def deny_sharing(is_shared: Function) -> Function:
    return lambda storage: storage.device.type != "ocl" and is_shared(storage)
