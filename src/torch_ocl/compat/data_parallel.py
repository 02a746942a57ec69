"""`nn.DataParallel`, which runs the whole batch on its first ocl device."""

import functools
import itertools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from torch_ocl.frontend import patching
from torch_ocl.frontend.cuda_names import DEVICE_TYPE_QUERIES
from torch_ocl.runtime.torch_internals import tree_map_only


def keep_on_device(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def initialise_for_ocl(self: torch.nn.DataParallel, module: torch.nn.Module, *more: Any, **keywords: Any) -> None:
        with ExitStack() as undo:
            for found in map(patching.find, DEVICE_TYPE_QUERIES if _ocl_device(module) else ()):
                if found:
                    undo.enter_context(patching.replaced(*found, lambda: "ocl"))
            initialise(self, module, *more, **keywords)

    return initialise_for_ocl


def use_one_device(scattering_forward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(scattering_forward)
    def forward(self: torch.nn.DataParallel, *inputs: Any, **keywords: Any) -> Any:
        device = self.device_ids and (_ocl_device(self.module) or self.src_device_obj)
        if not device or device.type != "ocl":
            return scattering_forward(self, *inputs, **keywords)
        inputs, keywords = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), (inputs, keywords))
        return self.module(*inputs, **keywords)

    return forward


def _ocl_device(module: torch.nn.Module) -> torch.device | None:
    first = next(itertools.chain(module.parameters(), module.buffers()), None)
    return first.device if first is not None and first.device.type == "ocl" else None
