"""How the CPU runs an op, including those that PyTorch calls only on an accelerator and has no CPU kernel for."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_ocl.dispatch.call import Handler
from torch_ocl.dispatch.schemas import Op
from torch_ocl.plan import Invalid
from torch_ocl.plan.table import COMPOUNDS
from torch_ocl.runtime import torch_internals

Results = tuple[Tensor | None, ...]


def find(op: Op) -> Handler | None:
    """PyTorch's kernel, or else our decomposition on host tensors, or else a formula from here."""
    # The composite of an op that is meant for other devices to override only raises. The CPU's choice of attention
    # names a kernel of its own, which the device's call may not suit.
    is_for_cpu = "_overrideable" not in op.base_name and op.name != "aten::_fused_sdp_choice"
    if is_for_cpu and torch_internals.has_computed_kernel(op.name, "CPU"):
        return op.call
    function = COMPOUNDS[op.name].function if op.name in COMPOUNDS else _FORMULAS.get(op.name)
    if function is None:
        return None

    def run(values: list[Any]) -> Any:
        positional, keywords = op.bind(values, op)
        try:
            return function(*positional, **keywords)
        except Invalid as cause:
            raise RuntimeError(f"{op.name}: {cause}") from None

    return run


def _rms_norm_backward(
    grad: Tensor, x: Tensor, shape: list[int], rstd: Tensor, weight: Tensor | None, wanted: list[bool]
) -> Results:
    rstd = rstd.reshape([*x.shape[: -len(shape)], *[1] * len(shape)])
    normal, scaled = x * rstd, grad.to(rstd.dtype) * (1 if weight is None else weight)
    grad_x = (scaled - normal * (scaled * normal).mean(list(range(-len(shape), 0)), keepdim=True)) * rstd
    grad_weight = (grad * normal).sum_to_size(shape).to(weight.dtype) if wanted[1] and weight is not None else None
    return grad_x.to(x.dtype) if wanted[0] else None, grad_weight


def _lstm_cell(x: Tensor, h: Tensor, cx: Tensor, x_bias: Tensor | None, h_bias: Tensor | None) -> Results:
    ingate, forget, cell, output = (_plus(x, x_bias) + _plus(h, h_bias)).chunk(4, 1)
    ingate, forget, cell, output = ingate.sigmoid(), forget.sigmoid(), cell.tanh(), output.sigmoid()
    cy = forget * cx + ingate * cell
    return output * cy.tanh(), cy, torch.cat([ingate, forget, cell, output], 1).to(cy.dtype)


def _lstm_cell_backward(
    grad_hy: Tensor | None, grad_cy: Tensor | None, cx: Tensor, cy: Tensor, saved: Tensor, has_bias: bool
) -> Results:
    if grad_hy is None and grad_cy is None:
        return None, None, None
    grad_hy = torch.zeros_like(cy) if grad_hy is None else grad_hy
    ingate, forget, cell, output = saved.chunk(4, 1)
    total = _plus(grad_hy * output * (1 - cy.tanh() ** 2), grad_cy)
    grads = [total * cell * ingate * (1 - ingate), total * cx * forget * (1 - forget), total * ingate * (1 - cell**2)]
    grad_gates = torch.cat([*grads, grad_hy * cy.tanh() * output * (1 - output)], 1)
    return grad_gates, (total * forget).to(cx.dtype), grad_gates.sum(0) if has_bias else None


def _gru_cell(x: Tensor, h: Tensor, hx: Tensor, x_bias: Tensor | None, h_bias: Tensor | None) -> Results:
    x_reset, x_update, x_new = _plus(x, x_bias).chunk(3, 1)
    h_reset, h_update, h_new = _plus(h, h_bias).chunk(3, 1)
    reset, update = (x_reset + h_reset).sigmoid(), (x_update + h_update).sigmoid()
    new = (x_new + reset * h_new).tanh()
    return new + update * (hx - new), torch.cat([reset, update, new, hx, h_new], 1)


def _gru_cell_backward(grad_hy: Tensor, saved: Tensor, has_bias: bool) -> Results:
    reset, update, new, previous, h_new = saved.chunk(5, 1)
    grad_new = grad_hy * (1 - update) * (1 - new**2)
    shared = [grad_new * h_new * reset * (1 - reset), grad_hy * (previous - new) * update * (1 - update)]
    grad_x, grad_h = torch.cat([*shared, grad_new], 1), torch.cat([*shared, grad_new * reset], 1)
    return grad_x, grad_h, grad_hy * update, *(grad.sum(0) if has_bias else None for grad in (grad_x, grad_h))


def _plus(tensor: Tensor, other: Tensor | None) -> Tensor:
    return tensor if other is None else tensor + other


_FORMULAS: dict[str, Callable[..., Results]] = {
    "aten::_fused_rms_norm_backward": _rms_norm_backward,
    "aten::_thnn_fused_lstm_cell": _lstm_cell,
    "aten::_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "aten::_thnn_fused_gru_cell": _gru_cell,
    "aten::_thnn_fused_gru_cell_backward": _gru_cell_backward,
}
