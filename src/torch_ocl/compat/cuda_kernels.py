"""Refuses kernels that only CUDA can run. The table gives the reasons."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.frontend import as_cuda, cuda_only

Function = Callable[..., Any]
_WAY_ROUND = "choose the library's plain PyTorch code, or write the kernel with torch_ocl.kernel"


def refuse_our_tensors(launch: Function) -> Function:
    @functools.wraps(launch)
    def checked(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        values = (*arguments, *keywords.values())
        if any(isinstance(value, torch.Tensor) and value.device.type == "ocl" for value in values):
            raise cuda_only.error("A Triton kernel", _WAY_ROUND)
        return launch(kernel, *arguments, **keywords)

    return checked


def refuse_extensions(find_toolkit: Function) -> Function:
    @functools.wraps(find_toolkit)
    def find(*paths: str) -> str:
        if as_cuda.is_active():
            raise cuda_only.error("An extension with CUDA sources", _WAY_ROUND)
        return find_toolkit(*paths)

    return find
