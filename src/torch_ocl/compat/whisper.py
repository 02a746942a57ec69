"""Changes to openai-whisper. The table gives the reasons."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.compat import default_device
from torch_ocl.frontend import cuda_names, patching

Function = Callable[..., Any]


def load_onto_gpu(load_model: Function) -> Function:
    @functools.wraps(load_model)
    def load(name: str, device: Any = None, *arguments: Any, **options: Any) -> Any:
        return load_model(name, "ocl" if device is None and default_device.is_gpu() else device, *arguments, **options)

    return load


def default_to_gpu(command: Function) -> Function:
    @functools.wraps(command)
    def run() -> None:
        default = ["--device", "ocl"] if default_device.is_gpu() else []  # the user's own comes later, and wins
        with patching.replaced(sys, "argv", [sys.argv[0], *default, *sys.argv[1:]]):
            command()

    return run


def align_without_triton(dtw: Function) -> Function:
    cuda_names.KNOWING_OCL.add(dtw.__module__)

    @functools.wraps(dtw)
    def align(x: torch.Tensor) -> Any:
        return dtw(x.cpu() if x.device.type == "ocl" else x)  # Whisper's own search for a path runs on the host

    return align
