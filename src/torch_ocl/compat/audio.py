"""Changes to torchaudio. The table gives the reasons."""

from typing import Any

import torch
from torch import Tensor

_twins = torch.library.Library("ocl", "FRAGMENT")
_twins.define("recursive_filter(Tensor x, Tensor weights, Tensor(a!) padded) -> ()")
_kernels = torch.library.Library("torchaudio", "IMPL")


def filter_in_one_kernel(loop: Any) -> None:
    """Its own kernel for any device would win over our catch-all, so it calls a twin that has none."""

    def on_cpu(x: Tensor, weights: Tensor, padded: Tensor) -> None:
        if padded.shape != (*x.shape[:-1], x.size(-1) + weights.size(1) - 1) or len(weights) != x.size(1):
            raise RuntimeError("lfilter's output or filters have the wrong size")  # its kernel does not look
        loop(x.contiguous(), weights.contiguous(), filtered := padded.contiguous())
        padded.copy_(filtered)

    def on_device(x: Tensor, weights: Tensor, padded: Tensor) -> Tensor:
        torch.ops.ocl.recursive_filter(x, weights, padded)
        return padded

    _twins.impl("recursive_filter", on_cpu, "CPU")
    _kernels.impl("_lfilter_core_loop", on_device, "PrivateUse1")
