"""Changes to PyTorch's attention. table.py gives the reasons."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.runtime.torch_internals import DispatchKey, OpOverload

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


def _fake(op: OpOverload, first: torch.Tensor, /, *arguments: Any, **keywords: Any) -> Any:
    if first.device.type != "ocl":
        return NotImplemented
    return pkgutil.resolve_name(f"torch_ocl.ops.attention.fakes:{_FAKES[op]}")(first, *arguments, **keywords)
