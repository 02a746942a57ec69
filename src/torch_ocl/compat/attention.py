"""Changes to PyTorch's attention. The table gives the reasons."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.runtime.torch_internals import AUTOCAST_KEY, DispatchKey, OpOverload, jagged_dim

Function = Callable[..., Any]

_aten = torch.ops.aten
_FAKES = {
    _aten._fused_sdp_choice.default: "choose",
    _aten._scaled_dot_product_fused_attention_overrideable.default: "forward",
    _aten._scaled_dot_product_fused_attention_overrideable_backward.default: "backward",
}


def trace_as_eager(register_fake: Function) -> None:
    @register_fake(_FAKES.__contains__)
    def fake(mode: Any, *call: Any, **keywords: Any) -> Any:
        with mode:
            return _fake(*call, **keywords)

    # Only tracing reads this table. The choice depends on `requires_grad`, which fake tensors lose below autograd.
    choice = _aten._fused_sdp_choice.default
    choice.py_impl(DispatchKey.AutogradPrivateUse1)(functools.partial(_fake, choice))


def pad_jagged(stock: Function) -> Function:
    def attend(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: torch.Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> torch.Tensor:
        options = dropout_p, is_causal, scale, enable_gqa
        is_ours = query.device.type == "ocl" and attn_mask is None
        if not (is_ours and all(map(_has_jagged_length, (query, key, value)))):
            return stock(query, key, value, attn_mask, *options)
        return pkgutil.resolve_name("torch_ocl.ops.attention.jagged:attend")(query, key, value, *options)

    return attend


def _has_jagged_length(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.jagged and tensor.ndim == 4 and jagged_dim(tensor) == 2


def autocast_flex(flex_attention: Any) -> None:
    def cast_and_call(*arguments: Any, **keywords: Any) -> Any:
        dtype = torch.get_autocast_dtype("ocl")
        cast = [x.to(dtype) if x.device.type == "ocl" and x.dtype != torch.float64 else x for x in arguments[:3]]
        with torch.autocast("ocl", enabled=False):
            return flex_attention(*cast, *arguments[3:], **keywords)

    if AUTOCAST_KEY not in flex_attention.py_kernels:
        flex_attention.py_impl(AUTOCAST_KEY)(cast_and_call)


# Dynamo traces these two.
def allow_flex(validate: Function) -> Function:
    def validate_others(query: torch.Tensor, *rest: torch.Tensor) -> None:
        if query.device.type != "ocl":
            validate(query, *rest)

    return validate_others


def ignore_flex_backend(complete_options: Function) -> Function:
    def complete(query: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
        options = complete_options(query, *arguments, **keywords)
        return {**options, "BACKEND": "AUTO"} if query.device.type == "ocl" else options

    return complete


def _fake(op: OpOverload, first: torch.Tensor, /, *arguments: Any, **keywords: Any) -> Any:
    if first.device.type != "ocl":
        return NotImplemented
    return pkgutil.resolve_name(f"torch_ocl.ops.attention.fakes:{_FAKES[op]}")(first, *arguments, **keywords)
