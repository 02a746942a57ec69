"""Gives transformers' and diffusers' GGUF layers our kernels. The table gives the reasons."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from torch_ocl.compat.hugging_face import is_ocl


def _formats(names: dict[int, str]) -> dict[int, str]:
    """Those of ggml's numbered types that we have kernels for."""
    from torch_ocl.gemm.packed import FORMATS

    return {number: name.lower() for number, name in names.items() if name.lower() in FORMATS}


class _Kernel:
    """transformers asks this which weights can stay packed. Its layers are replaced before they run."""

    def __init__(self) -> None:
        from transformers.integrations.gguf.dequant import GGML_NAME

        self.formats = _formats(GGML_NAME)

    def supports(self, ggml_type: int) -> bool:
        return ggml_type in self.formats


def keep_packed(quantizer: Any) -> None:
    """Only for a model that is loaded wholly onto ocl."""
    validate, finish = quantizer.validate_environment, quantizer._process_model_after_weight_loading

    @functools.wraps(validate)
    def validate_for_ocl(self: Any, *arguments: Any, **options: Any) -> None:
        # The first call has the devices, and the second comes once the header is read.
        if device_map := options.get("device_map"):
            self.is_on_ocl = all(map(is_ocl, device_map.values() if isinstance(device_map, dict) else [device_map]))
        is_packed = self.supported and self.header.has_quantized_weights and not self.quantization_config.dequantize
        if is_packed and getattr(self, "is_on_ocl", False):
            self.kernel, self.attn_requested = _Kernel(), True  # or it would fetch another device's attention
        else:
            validate(self, *arguments, **options)

    @functools.wraps(finish)
    def finish_on_ocl(self: Any, model: nn.Module, **options: Any) -> Any:
        result = finish(self, model, **options)
        if isinstance(self.kernel, _Kernel):
            for owner in dict.fromkeys(name.rpartition(".")[0] for name in self.packed_modules):
                model.set_submodule(owner, _our_layer(model.get_submodule(owner), self.kernel.formats, self.dtype))
            self.packed_modules = {}
        return result

    quantizer.validate_environment, quantizer._process_model_after_weight_loading = validate_for_ocl, finish_on_ocl


def _our_layer(layer: Any, formats: dict[int, str], dtype: torch.dtype) -> nn.Module:
    from torch_ocl import quant

    def packed(blocks: torch.Tensor, ggml_type: int, columns: int) -> quant.PackedWeight:
        return quant.PackedWeight(blocks, formats[ggml_type], (*blocks.shape[:-1], columns))

    ours: nn.Module
    if hasattr(layer, "gate_up_proj"):
        gate_up = packed(layer.gate_up_proj, layer.gate_up_type, layer.hidden_dim)
        down = packed(layer.down_proj, layer.down_type, layer.intermediate_dim)
        ours = quant.PackedExperts([gate_up, down], layer.act_fn, dtype)
    elif hasattr(layer, "embedding_dim"):
        ours = quant.PackedEmbedding(packed(layer.weight, layer.ggml_type, layer.embedding_dim), dtype)
    else:
        weight = packed(layer.weight, layer.ggml_type, layer.in_features)
        ours = quant.PackedLinear(weight, layer.bias, dtype, layer.input_permutation)
    return ours.train(layer.training)


def multiply_packed(forward: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    import gguf

    from torch_ocl import quant

    formats = _formats({kind: kind.name for kind in gguf.GGMLQuantizationType})

    @functools.wraps(forward)
    def forward_packed(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
        format = formats.get(getattr(layer.weight, "quant_type", -1))
        if inputs.device.type != "ocl" or not format:
            return forward(layer, inputs)
        weight = quant.PackedWeight(layer.weight.as_tensor(), format, (layer.out_features, layer.in_features))
        return quant.linear(inputs, weight, layer.bias)

    return forward_packed
