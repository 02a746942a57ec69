"""Makes ocl a device of bitsandbytes. The table gives the reasons."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_ocl.runtime import torch_internals

_PLANNED = (
    *("quantize_4bit", "dequantize_4bit", "gemm_4bit", "quantize_blockwise", "dequantize_blockwise"),
    *("int8_vectorwise_quant", "int8_double_quant", "int8_linear_matmul", "int8_scaled_mm"),
    *("optimizer_update_32bit", "optimizer_update_8bit_blockwise"),
)
_WITH_OUT = ("dequantize_4bit", "dequantize_blockwise", "gemv_4bit", "int8_linear_matmul")

_twins = torch.library.Library("ocl", "FRAGMENT")
_kernels = torch.library.Library("bitsandbytes", "IMPL")


def register(supported_devices: set[str]) -> None:
    if "ocl" in supported_devices:
        return
    supported_devices.add("ocl")
    for name in _PLANNED:
        if packet := getattr(torch.ops.bitsandbytes, name, None):  # an older version lacks some
            _route_to_twin(name, packet.default)
    if hasattr(torch.ops.bitsandbytes, "gemm_4bit"):
        _kernels.impl("gemv_4bit", _multiply_vector, "PrivateUse1")
    for name in _WITH_OUT:
        if (packet := getattr(torch.ops.bitsandbytes, name, None)) and "out" in packet.overloads():
            _kernels.impl(packet.out, functools.partial(_write_out, packet.default), "PrivateUse1")


def _route_to_twin(name: str, op: torch_internals.OpOverload) -> None:
    """Its own kernel for any device would win over our catch-all, so it calls a twin that has none.

    The twin takes an optimizer's step as a Scalar, since each new int would be planned anew.
    """
    schema = str(torch_internals.schema_of(op)).replace("bitsandbytes::", "bnb_").replace("int step", "Scalar step")
    _twins.define(schema)
    if torch_internals.has_computed_kernel(op.name(), "CPU"):
        _twins.impl(f"bnb_{name}", op, "CPU")
    _kernels.impl(op, getattr(torch.ops.ocl, f"bnb_{name}").default, "PrivateUse1")


def _write_out(op: torch_internals.OpOverload, *arguments: Any) -> None:
    *inputs, out = arguments
    result = op(*inputs)
    if (out.shape, out.dtype) != (result.shape, result.dtype):
        raise ValueError(f"out must be {result.dtype} {list(result.shape)}, not {out.dtype} {list(out.shape)}")
    out.copy_(result)


def _multiply_vector(x: Tensor, storage: Tensor, shape: Any, absmax: Tensor, code: Tensor, block_size: int) -> Tensor:
    return torch.ops.bitsandbytes.gemm_4bit(x, storage, shape, absmax, block_size, "fp4" if code[1] > 0 else "nf4")


def keep_4bit_packed(backward: Callable[..., Any]) -> Any:
    # They bring the planners, which `import torch_ocl` need not wait for.
    from torch_ocl.gemm.packed.bitsandbytes_formats import weight_4bit
    from torch_ocl.quant import weights

    def backward_by_panels(ctx: Any, gradient: Tensor) -> Any:
        if gradient.device.type != "ocl" or ctx.is_empty or not ctx.needs_input_grad[0]:
            return backward(ctx, gradient)
        state, storage = ctx.state, ctx.tensors[1]
        blocks = storage.reshape(-1).view(torch.uint8)[: (math.prod(state.shape) + 1) // 2]
        scales = [state.absmax]
        if state.nested:
            scales = [state.state2.absmax, state.absmax, state.state2.code, state.offset]
        weight = weights.PackedWeight(*weight_4bit(blocks, state.quant_type, state.shape, state.blocksize, *scales))
        return _gradients(ctx, gradient, weights.transposed_linear(gradient, weight))

    return staticmethod(backward_by_panels)


def keep_int8_packed(backward: Callable[..., Any]) -> Any:
    from torch_ocl.quant import weights

    def backward_by_panels(ctx: Any, gradient: Tensor) -> Any:
        is_frozen = ctx.needs_input_grad[0] and not ctx.needs_input_grad[1]
        if gradient.device.type != "ocl" or ctx.is_empty or not is_frozen or ctx.state.CB is None:
            return backward(ctx, gradient)
        codes = ctx.state.CB
        weight = weights.PackedWeight(codes.view(torch.uint8), "int8_rows", codes.shape, [ctx.state.SCB])
        return _gradients(ctx, gradient, weights.transposed_linear(gradient.to(ctx.dtype_A), weight))

    return staticmethod(backward_by_panels)


def _gradients(ctx: Any, gradient: Tensor, of_input: Tensor) -> tuple[Tensor | None, ...]:
    """Of the input, weight, out, bias and state."""
    rows = gradient.reshape(-1, gradient.shape[-1])
    return of_input, None, None, rows.sum(0, dtype=ctx.dtype_bias) if ctx.needs_input_grad[3] else None, None
