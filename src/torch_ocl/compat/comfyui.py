"""Answers ComfyUI's questions about its device, and gives ComfyUI-GGUF our kernels. The table gives the reasons."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.frontend import selection

Function = Callable[..., Any]


def answer_for_ocl(get_torch_device: Function) -> None:
    """ComfyUI has one device for the whole process. With another, as under `--cpu`, nothing changes."""
    if get_torch_device().type != "ocl":
        return
    management: Any = sys.modules[get_torch_device.__module__]
    options = management.args

    def has_16_bits(device: torch.device | None = None, *_: Any, **__: Any) -> bool:
        """Every device stores both types and sums in float32, and every matrix unit multiplies both."""
        return not options.force_fp32 and not management.is_device_cpu(device)

    def name(device: Any, others: Function = management.get_torch_device_name) -> str:
        return others(device) if management.is_device_cpu(device) else f"{device} {selection.get_device_name(device)}"

    management.should_use_fp16 = management.should_use_bf16 = has_16_bits
    management.get_torch_device_name = name
    # It takes these from the build of torch and the installed packages, and they lead to code for those cards alone.
    management.is_nvidia = management.is_amd = management.xformers_enabled = lambda: False
    management.ENABLE_PYTORCH_ATTENTION = not (options.use_split_cross_attention or options.use_quad_cross_attention)
    management.pytorch_attention_flash_attention = management.pytorch_attention_enabled  # for its estimates of memory


def multiply_packed(forward: Function) -> Function:
    """ComfyUI-GGUF's layers inherit this. Its own module cannot be a target, since it is named after its folder."""
    from torch_ocl import quant
    from torch_ocl.gemm.packed import FORMATS

    def can_stay_packed(layer: Any, format: str) -> bool:
        """A LoRA is added to the expanded weight, and a file's blocks may run on from one row into the next."""
        has_lora = layer.weight.patches or layer.weight_function
        return not has_lora and layer.in_features % FORMATS[format].block_weights == 0

    @functools.wraps(forward)
    def forward_packed(layer: Any, inputs: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
        format = getattr(getattr(layer.weight, "tensor_type", None), "name", "").lower()
        if inputs.device.type != "ocl" or format not in FORMATS or not can_stay_packed(layer, format):
            return forward(layer, inputs, *arguments, **options)
        blocks = layer.weight.as_subclass(torch.Tensor).to(inputs.device, non_blocking=True)
        weight = quant.PackedWeight(blocks, format, layer.weight.tensor_shape)
        bias = None if layer.bias is None else layer.get_weight(layer.bias.to(inputs.device), inputs.dtype)
        return quant.linear(inputs, weight, bias)

    return forward_packed
