"""A whole network without gradients in one plan, for calls so small that Python would take longer than the device."""

from collections.abc import Sequence

from torch_ocl import gemm
from torch_ocl.kernels.copy import contiguous, copy, reshape
from torch_ocl.ops.layers.recurrent import resident, steps
from torch_ocl.ops.layers.recurrent.layer import GATES, Layer, parameter_shapes
from torch_ocl.ops.movement.rearrange import stack
from torch_ocl.plan import Builder, View, planner, require


@planner("ocl::rnn_inference")
def rnn_inference(
    p: Builder, mode: str, x: View, states: Sequence[View], parameters: Sequence[View], has_biases: bool, layers: int
) -> list[View]:
    tensors = [x, *states, *parameters]
    require(mode in GATES and len(states) == 1 + (mode == "lstm") and layers > 0, "this is no network")
    require(all(own.numel and own.dtype == x.dtype for own in tensors), "a tensor is empty, or has another dtype")
    require(all(own.ndim == 3 for own in (x, *states)), "the input and the states need three dimensions")
    p.check_floating(x.dtype)
    (length, batch, features), directions = x.sizes, states[0].sizes[0] // layers
    width, hidden = states[0].sizes[2], states[-1].sizes[2]
    layer = Layer(mode, False, directions, batch, hidden, width, width != hidden, x.dtype)
    has_states = directions in (1, 2) and all(own.sizes[:2] == (layers * directions, batch) for own in states)
    shapes = parameter_shapes(layer, features, layers, has_biases)
    require(has_states and [own.sizes for own in parameters] == shapes, "the sizes do not match")

    lasts, each = [p.empty(state.sizes, x.dtype) for state in states], len(parameters) // layers
    rows = reshape(p, x, (length * batch, features))
    for index in range(layers):
        own = parameters[index * each : (index + 1) * each]
        kinds = [own[kind :: each // directions] for kind in range(each // directions)]
        weights = [stack(p, kind, 0) if directions > 1 else kind[0].unsqueeze(0) for kind in kinds]
        ends = ([state.narrow(0, index * directions, directions) for state in group] for group in (states, lasts))
        rows = _run_layer(p, layer, rows, weights, has_biases, *ends)
    return [rows.view((length, batch, directions * width)), *lasts]


def _run_layer(
    p: Builder, layer: Layer, x: View, weights: list[View], has_biases: bool, firsts: list[View], lasts: list[View]
) -> View:
    input_weight, weight, *rest = weights
    (tokens, features), sums = x.sizes, layer.directions * layer.gates * layer.hidden
    epilogue = gemm.Epilogue(reshape(p, rest[0], [sums]) if has_biases else None)
    inputs = p.empty((tokens, sums), x.dtype)
    gemm.matmul(p, inputs, x, reshape(p, input_weight, (sums, features)).transpose(0, 1), epilogue)

    out, bias = (
        p.empty((tokens, layer.directions * layer.width), x.dtype),
        contiguous(p, rest[1]) if has_biases else None,
    )
    tensors = {"inputs": inputs, "out": out, "last": lasts[0], "bias": bias}
    named = (*tensors.items(), ("saved", None), ("previous", None), ("schedule", None))
    length, last_c = tokens // layer.batch, lasts[1] if layer.mode == "lstm" else None
    carried = firsts[-1] if layer.mode in ("lstm", "gru") else None
    if resident.serves(p, layer, length):
        resident.take_steps(p, layer, (length, tokens), firsts[0], carried, weight, (*named, ("last_carry", last_c)))
        return out
    given = (weight, rest[-1]) if layer.has_projection else (weight,)
    carry = steps.take_all(p, layer, length, firsts[0], carried, given, named)
    if last_c and carry:
        copy(p, last_c, carry)
    return out
