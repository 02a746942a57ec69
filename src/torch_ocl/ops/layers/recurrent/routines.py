"""The ops of definitions.py on the device: a plan that prepares, and then plans for runs of steps."""

import torch
from torch import Tensor

from torch_ocl.ops.layers.recurrent import resident, steps
from torch_ocl.ops.layers.recurrent.layer import GATES, Layer
from torch_ocl.plan import require, routine
from torch_ocl.plan.layout import bucket_step
from torch_ocl.runtime import devices
from torch_ocl.runtime.launcher import run


@routine("ocl::rnn_steps")
def rnn_steps(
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
    layer = _layer(mode, False, h, c, weight, projection)
    rows = len(inputs), layer.directions
    require(inputs.shape == (*rows, weight.shape[1]), "the inputs do not match the weight")
    require(bias is None or bias.shape == weight.shape[:2], "the bias does not match the weight")
    out, last = weight.new_empty((*rows, layer.width)), weight.new_empty(h.shape)
    saved = weight.new_empty((*rows, layer.saved * layer.hidden)) if saves else None
    previous = torch.empty_like(out) if saves else None
    by_token = {"inputs": inputs.contiguous(), "out": out, "saved": saved, "previous": previous}
    others = {"last": last, "bias": None if bias is None else bias.contiguous()}
    weights = [own for own in (weight, projection) if own is not None]
    last_c = _take_steps(layer, h, h if mode == "gru" else c, weights, schedule, len(inputs), by_token, others)
    return out, last, last_c, saved, previous


@routine("ocl::rnn_steps_backward")
def rnn_steps_backward(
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
    layer = _layer(mode, True, grad_last_h, grad_last_c, weight, projection)
    rows = len(saved), layer.directions
    require(grad_out.shape == previous.shape == (*rows, layer.width), "the gradient does not match the layer")
    require(saved.shape == (*rows, layer.saved * layer.hidden), "what was saved does not match the layer")
    grad_sums, grad_h = weight.new_empty((*rows, weight.shape[1])), weight.new_empty(grad_last_h.shape)
    grads = {
        "grad_sums": grad_sums,
        "grad_inputs": torch.empty_like(grad_sums) if mode == "gru" else None,
        "grad_projected": weight.new_empty(grad_out.shape) if layer.has_projection else None,
    }
    given = {"grad_out": grad_out.contiguous(), "saved": saved.contiguous(), "previous": previous.contiguous()}
    others: dict[str, Tensor | None] = {"grad_last": grad_last_h.contiguous(), "grad_first": grad_h}
    weights = [own.mT for own in (weight, projection) if own is not None]
    grad_c = _take_steps(layer, None, grad_last_c, weights, schedule, len(saved), grads | given, others)
    return *grads.values(), grad_h, grad_c


def _layer(
    mode: str, is_backward: bool, h: Tensor, c: Tensor | None, weight: Tensor, projection: Tensor | None
) -> Layer:
    require(mode in GATES and h.ndim == weight.ndim == 3 and h.numel() * weight.numel() > 0, "this is no layer")
    directions, batch, width = h.shape
    hidden = weight.shape[1] // GATES[mode]
    require(weight.shape == (directions, GATES[mode] * hidden, width), "the state does not match the weight")
    require(mode != "lstm" if c is None else mode == "lstm" and c.shape == (directions, batch, hidden), "c is wrong")
    fits = width == hidden if projection is None else c is not None and projection.shape == (directions, width, hidden)
    require(fits, "the state does not match the hidden size")
    return Layer(mode, is_backward, directions, batch, hidden, width, projection is not None, weight.dtype)


def _take_steps(
    layer: Layer,
    h: Tensor | None,
    carried: Tensor | None,
    weights: list[Tensor],
    schedule: Tensor | None,
    tokens: int,
    by_token: dict[str, Tensor | None],
    others: dict[str, Tensor | None],
) -> Tensor | None:
    """Returns an LSTM's last c, or the gradient of its first."""
    longest = tokens // layer.batch if schedule is None else len(schedule) - layer.batch
    require(longest > 0 and (schedule is None or schedule.ndim == 1 and schedule.is_contiguous()), "there are no steps")
    if schedule is not None:
        for result in (own for name in steps.written(layer) if (own := by_token.get(name)) is not None):
            result[-bucket_step(tokens) :].zero_()  # the spare rows are among these
    # A plan sees only the first row of whatever grows with the lengths.
    growing = [(name, None if own is None else own[:1]) for name, own in (by_token | {"schedule": schedule}).items()]
    if resident.serves(devices.device(weights[0].device.index).builder(), layer, longest):
        last_c = carried.new_empty(carried.shape) if layer.mode == "lstm" and carried is not None else None
        numbers = torch.tensor([longest, tokens], device="cpu").unbind()
        named = [*growing, *others.items(), ("last_carry", last_c)]
        if run(resident.take_steps, layer, numbers, h, carried, weights[0], named):
            return last_c
    loops, carry, *prepared = run(steps.prepare, layer, longest < steps.FEW_STEPS, h, carried, weights)
    weights = [given if own is None else own for given, own in zip(weights, prepared[1::2], strict=True)]
    named = [*growing, *others.items(), ("carry", carry)]
    done, total = 0, longest + layer.is_backward
    while done < total:
        # Runs are powers of two, so that few plans serve every length. A launch that loops stops by itself.
        count = None if loops else min(steps.LONGEST_RUN, 1 << (total - done).bit_length() - 1)
        numbers = torch.tensor([done, longest, tokens], device="cpu").unbind()
        done += run(steps.advance, layer, count, numbers, prepared[::2], weights, named)
    return carry.to(layer.dtype) if layer.mode == "lstm" else None
