"""The elementwise part of one LSTM or GRU step, for cells and for layers that run cell by cell."""

import torch

from torch_ocl.kernels.pointwise import Operand, map_elements
from torch_ocl.kernels.reduction import sum_into
from torch_ocl.plan import Builder, View, planner, require

_LSTM_GATES = ("input", "forget", "cell", "output")
_GRU_GATES = ("reset", "update", "new")
_GRU_SAVED = (*_GRU_GATES, "previous", "hidden_new")

_LSTM = """
    input = 1 / (1 + exp(-(x_input + h_input + x_bias_input + h_bias_input)));
    forget = 1 / (1 + exp(-(x_forget + h_forget + x_bias_forget + h_bias_forget)));
    cell = tanh(x_cell + h_cell + x_bias_cell + h_bias_cell);
    output = 1 / (1 + exp(-(x_output + h_output + x_bias_output + h_bias_output)));
    cy = forget * cx + input * cell;
    hy = output * tanh(cy);"""

_LSTM_BACKWARD = """
    const T tanh_cy = tanh(cy);
    const T total = grad_cy + grad_hy * output * (1 - tanh_cy * tanh_cy);
    grad_input = total * cell * input * (1 - input);
    grad_forget = total * cx * forget * (1 - forget);
    grad_cell = total * input * (1 - cell * cell);
    grad_output = grad_hy * tanh_cy * output * (1 - output);
    grad_cx = total * forget;"""

_GRU = """
    reset = 1 / (1 + exp(-(x_reset + h_reset + x_bias_reset + h_bias_reset)));
    update = 1 / (1 + exp(-(x_update + h_update + x_bias_update + h_bias_update)));
    hidden_new = h_new + h_bias_new;
    new = tanh(x_new + x_bias_new + reset * hidden_new);
    previous = hx;
    hy = new + update * (hx - new);"""

_GRU_BACKWARD = """
    grad_x_new = grad_hy * (1 - update) * (1 - new * new);
    grad_h_new = grad_x_new * reset;
    grad_x_update = grad_h_update = grad_hy * (previous - new) * update * (1 - update);
    grad_x_reset = grad_h_reset = grad_x_new * hidden_new * reset * (1 - reset);
    grad_hx = grad_hy * update;"""


@planner("_thnn_fused_lstm_cell")
def lstm_cell(p: Builder, x: View, h: View, cx: View, x_bias: View | None, h_bias: View | None) -> tuple[View, ...]:
    """`x` and `h` are the products of the input and of the hidden state with their weights."""
    inputs = _gate_inputs(_LSTM_GATES, cx, x, h, x_bias, h_bias)
    dtype = torch.promote_types(x.dtype, cx.dtype)
    hy, cy, saved = p.empty(cx.sizes, dtype), p.empty(cx.sizes, dtype), p.empty(x.sizes, dtype)
    map_elements(p, _LSTM, dtype, {"hy": hy, "cy": cy, **_split(saved, _LSTM_GATES)}, inputs | {"cx": cx}, vectors=True)
    return hy, cy, saved


@planner("_thnn_fused_lstm_cell_backward_impl")
def lstm_cell_backward(
    p: Builder, grad_hy: View | None, grad_cy: View | None, cx: View, cy: View, saved: View, has_bias: bool
) -> tuple[View | None, ...]:
    if not (grad_hy or grad_cy):
        return None, None, None
    _check_width(saved, cx, len(_LSTM_GATES))
    grad_gates, grad_cx = p.empty(saved.sizes, saved.dtype), p.empty(cx.sizes, cx.dtype)
    outputs = {"grad_cx": grad_cx, **_split(grad_gates, _LSTM_GATES, "grad_")}
    inputs: dict[str, Operand] = {"grad_hy": grad_hy or 0, "grad_cy": grad_cy or 0, "cx": cx, "cy": cy}
    map_elements(p, _LSTM_BACKWARD, saved.dtype, outputs, inputs | _split(saved, _LSTM_GATES), vectors=True)
    return grad_gates, grad_cx, _bias_gradient(p, grad_gates, has_bias)


@planner("_thnn_fused_gru_cell")
def gru_cell(p: Builder, x: View, h: View, hx: View, x_bias: View | None, h_bias: View | None) -> tuple[View, ...]:
    inputs = _gate_inputs(_GRU_GATES, hx, x, h, x_bias, h_bias)
    dtype = torch.promote_types(x.dtype, hx.dtype)
    hy, saved = p.empty(hx.sizes, dtype), p.empty((hx.sizes[0], len(_GRU_SAVED) * hx.sizes[1]), dtype)
    map_elements(p, _GRU, dtype, {"hy": hy, **_split(saved, _GRU_SAVED)}, inputs | {"hx": hx}, vectors=True)
    return hy, saved


@planner("_thnn_fused_gru_cell_backward")
def gru_cell_backward(p: Builder, grad_hy: View, saved: View, has_bias: bool) -> tuple[View | None, ...]:
    _check_width(saved, grad_hy, len(_GRU_SAVED))
    batch, width = grad_hy.sizes
    grad_x, grad_h = (p.empty((batch, len(_GRU_GATES) * width), saved.dtype) for _ in range(2))
    grad_hx = p.empty(grad_hy.sizes, saved.dtype)
    outputs = {"grad_hx": grad_hx, **_split(grad_x, _GRU_GATES, "grad_x_"), **_split(grad_h, _GRU_GATES, "grad_h_")}
    inputs = {"grad_hy": grad_hy, **_split(saved, _GRU_SAVED)}
    map_elements(p, _GRU_BACKWARD, saved.dtype, outputs, inputs, vectors=True)
    return grad_x, grad_h, grad_hx, _bias_gradient(p, grad_x, has_bias), _bias_gradient(p, grad_h, has_bias)


def _gate_inputs(
    gates: tuple[str, ...], state: View, x: View, h: View, x_bias: View | None, h_bias: View | None
) -> dict[str, Operand]:
    _check_width(x, state, len(gates))
    require(h.sizes == x.sizes and x.dtype.is_floating_point, "the gates differ in size, or are not floating-point")
    inputs: dict[str, Operand] = {**_split(x, gates, "x_"), **_split(h, gates, "h_")}
    for prefix, bias in (("x_bias_", x_bias), ("h_bias_", h_bias)):
        require(not bias or bias.sizes == x.sizes[1:], "a bias does not match the gates")
        inputs |= _split(bias, gates, prefix) if bias else {prefix + gate: 0 for gate in gates}
    return inputs


def _check_width(gates: View, state: View, parts: int) -> None:
    fits = state.ndim == 2 and gates.sizes == (state.sizes[0], parts * state.sizes[1])
    require(fits, "the gates do not match the hidden state")


def _split(tensor: View, names: tuple[str, ...], prefix: str = "") -> dict[str, View]:
    width = tensor.sizes[-1] // len(names)
    return {prefix + name: tensor.narrow(-1, number * width, width) for number, name in enumerate(names)}


def _bias_gradient(p: Builder, grad_gates: View, has_bias: bool) -> View | None:
    return sum_into(p, p.empty(grad_gates.sizes[1:], grad_gates.dtype), grad_gates, [0]) if has_bias else None
