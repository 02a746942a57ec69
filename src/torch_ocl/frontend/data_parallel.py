"""`nn.DataParallel`. PyTorch can scatter and gather only on CUDA, so the whole batch goes to the first device."""

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_map_only


def use_first_device() -> None:
    scattering_forward = torch.nn.DataParallel.forward

    @functools.wraps(scattering_forward)
    def forward(self: torch.nn.DataParallel, *inputs: Any, **keywords: Any) -> Any:
        if not self.device_ids or self.src_device_obj.type != "ocl":
            return scattering_forward(self, *inputs, **keywords)
        inputs, keywords = tree_map_only(torch.Tensor, lambda each: each.to(self.src_device_obj), (inputs, keywords))
        return self.module(*inputs, **keywords)

    torch.nn.DataParallel.forward = forward  # type: ignore[method-assign]
