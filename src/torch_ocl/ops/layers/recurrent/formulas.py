"""The ops of definitions.py in plain ops. The CPU runs them for `verify()` and as the fallback, and autograd
differentiates `steps` for second derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ocl.plan.dtypes import compute_dtype

Tensors = Sequence[Tensor]


def steps(
    mode: str,
    inputs: Tensor,
    h: Tensor,
    c: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    schedule: Tensor | None,
    saves: bool,
) -> tuple[Tensor | None, ...]:
    wide = compute_dtype(weight.dtype)

    def step(direction: int, own: Tensors, states: Tensors) -> tuple[Tensors, Tensors]:
        sums = _product(states[0], weight[direction].T)
        after, saved = _cell(mode, own[0], sums if bias is None else sums + bias[direction], states)
        if projection is not None:
            after, saved = [_product(after[0], projection[direction].T), after[1]], [*saved, after[0]]
        return after, [after[0], torch.cat(list(saved), 1), states[0]] if saves else after[:1]

    first = [state.to(wide) for state in (h, c) if state is not None]
    last, (out, *kept) = _scan(step, [inputs.to(wide)], first, schedule, is_backward=False)
    return _narrowed(weight.dtype, out, last[0], None if c is None else last[1], *(kept or (None, None)))


def steps_backward(
    mode: str,
    grad_out: Tensor,
    grad_last_h: Tensor,
    grad_last_c: Tensor | None,
    saved: Tensor,
    previous: Tensor,
    weight: Tensor,
    projection: Tensor | None,
    schedule: Tensor | None,
) -> tuple[Tensor | None, ...]:
    wide, hidden = compute_dtype(weight.dtype), (weight if projection is None else projection).shape[2]

    def step(direction: int, own: Tensors, states: Tensors) -> tuple[Tensors, Tensors]:
        grad_projected = states[0] + own[0]
        grad_h = grad_projected if projection is None else _product(grad_projected, projection[direction])
        grad_sums, grad_inputs, carried = _cell_backward(mode, grad_h, states[-1], own[1].split(hidden, 1), own[2])
        before = _product(grad_sums, weight[direction])
        return [before + carried] if mode == "gru" else [before, carried], [grad_sums, grad_inputs, grad_projected]

    last = [state.to(wide) for state in (grad_last_h, grad_last_c) if state is not None]
    first, grads = _scan(step, [own.to(wide) for own in (grad_out, saved, previous)], last, schedule, is_backward=True)
    grad_inputs, grad_projected = grads[1] if mode == "gru" else None, None if projection is None else grads[2]
    grad_c = None if grad_last_c is None else first[1]
    return _narrowed(weight.dtype, grads[0], grad_inputs, grad_projected, first[0], grad_c)


def _narrowed(dtype: torch.dtype, *results: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple(None if result is None else result.to(dtype) for result in results)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Of operands in the weight's dtype, with sums that stay wide."""
    return a.to(b.dtype).to(a.dtype) @ b.to(a.dtype)


def _cell(mode: str, inputs: Tensor, sums: Tensor, states: Tensors) -> tuple[Tensors, Tensors]:
    """The next states, and what backward needs."""
    if mode == "lstm":
        ingate, forget, candidate, output = (inputs + sums).chunk(4, 1)
        ingate, forget, candidate, output = ingate.sigmoid(), forget.sigmoid(), candidate.tanh(), output.sigmoid()
        c = forget * states[1] + ingate * candidate
        return [output * c.tanh(), c], [ingate, forget, candidate, output, states[1]]
    if mode == "gru":
        x, h = inputs.chunk(3, 1), sums.chunk(3, 1)
        reset, update = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
        candidate = (x[2] + reset * h[2]).tanh()
        return [candidate + update * (states[0] - candidate)], [reset, update, candidate, h[2]]
    out = (inputs + sums).tanh() if mode == "rnn_tanh" else (inputs + sums).relu()
    return [out], [out]


def _cell_backward(mode: str, grad_h: Tensor, grad_c: Tensor, saved: Tensors, previous: Tensor) -> Tensors:
    """The gradients of the sums, of the inputs, and of what is carried outside the product."""
    if mode == "lstm":
        ingate, forget, candidate, output, old = saved[:5]
        tanh_c = (forget * old + ingate * candidate).tanh()
        grad_c = grad_c + grad_h * output * (1 - tanh_c**2)
        gates = [candidate * ingate * (1 - ingate), old * forget * (1 - forget), ingate * (1 - candidate**2)]
        grads = torch.cat([*(grad_c * gate for gate in gates), grad_h * tanh_c * output * (1 - output)], 1)
        return grads, grads, grad_c * forget
    if mode == "gru":
        reset, update, candidate, sums = saved
        grad = grad_h * (1 - update) * (1 - candidate**2)
        gates = [grad * sums * reset * (1 - reset), grad_h * (previous - candidate) * update * (1 - update)]
        return torch.cat([*gates, grad * reset], 1), torch.cat([*gates, grad], 1), grad_h * update
    grads = grad_h * (1 - saved[0] ** 2) if mode == "rnn_tanh" else grad_h.masked_fill(saved[0] <= 0, 0)
    return grads, grads, grads


def _scan(
    step: Callable[[int, Tensors, Tensors], tuple[Tensors, Tensors]],
    by_token: Tensors,
    states: Tensors,
    schedule: Tensor | None,
    is_backward: bool,
) -> tuple[Tensors, Tensors]:
    """The last states, and what the steps gave for each token."""
    (rows, directions, _), batch = by_token[0].shape, states[0].shape[1]
    lengths = [rows // batch] * batch if schedule is None else schedule[:batch].tolist()
    sizes = [sum(length > time for length in lengths) for time in range(max(lengths))]
    by_token, spare = [tensor[: sum(sizes)] for tensor in by_token], (0, 0, 0, 0, 0, rows - sum(sizes))
    lasts, outputs = [], []
    for direction in range(directions):
        order = 1 if direction == is_backward else -1
        own = [state[direction] for state in states]
        results: list[Any] = []
        for given in list(zip(*(tensor[:, direction].split(sizes) for tensor in by_token), strict=True))[::order]:
            running = len(given[0])
            after, result = step(direction, given, [state[:running] for state in own])
            own = [torch.cat([new, old[running:]]) for new, old in zip(after, own, strict=False)]
            results.append(result)
        lasts.append(own)
        outputs.append([torch.cat(parts) for parts in zip(*results[::order], strict=True)])
    last = [torch.stack(parts) for parts in zip(*lasts, strict=True)]
    return last, [torch.nn.functional.pad(torch.stack(parts, 1), spare) for parts in zip(*outputs, strict=True)]


def network(
    mode: str, x: Tensor, states: list[Tensor], parameters: list[Tensor], has_biases: bool, layers: int
) -> list[Tensor]:
    options = has_biases, layers, 0.0, False, len(states[0]) > layers, False
    return list(getattr(torch, mode)(x, states if mode == "lstm" else states[0], parameters, *options))
