"""One layer as one node of autograd's graph, so that each weight's gradient is one product."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_ocl.ops.layers.recurrent import formulas
from torch_ocl.ops.layers.recurrent.definitions import STEPS, STEPS_BACKWARD
from torch_ocl.runtime import torch_internals
from torch_ocl.runtime.untraced import untraced


class Operands(NamedTuple):
    """All but `x` have a first dimension for the directions."""

    x: Tensor
    h: Tensor
    c: Tensor | None
    input_weight: Tensor
    weight: Tensor
    input_bias: Tensor | None
    bias: Tensor | None
    projection: Tensor | None


def run_layer(mode: str, schedule: Tensor | None, operands: Operands) -> tuple[Any, ...]:
    """The output, and the last h and c."""
    if torch.is_grad_enabled() and any(own is not None and own.requires_grad for own in operands):
        return _Layer.apply(mode, schedule, *operands)
    return _forward(STEPS, mode, schedule, operands, saves=False)[:3]


def _forward(steps: Callable[..., Any], mode: str, schedule: Tensor | None, given: Operands, saves: bool) -> Any:
    bias = None if given.input_bias is None else given.input_bias.flatten()
    inputs = torch.nn.functional.linear(given.x, given.input_weight.flatten(0, 1), bias)
    inputs = inputs.unflatten(1, given.weight.shape[:2])
    return steps(mode, inputs, given.h, given.c, given.weight, given.bias, given.projection, schedule, saves)


def _backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
    schedule, saved, previous, *rest = ctx.saved_tensors
    given, wanted = Operands(*rest), Operands(*ctx.needs_input_grad[2:])
    if torch.is_grad_enabled() or torch_internals.is_transformed(grad for grad in grads if grad is not None):
        return None, None, *_by_autograd(ctx.mode, schedule, given, wanted, grads)
    grad_sums, grad_inputs, grad_projected, grad_h, grad_c = STEPS_BACKWARD(
        ctx.mode, *grads, saved, previous, given.weight, given.projection, schedule
    )
    grad_inputs = grad_sums if grad_inputs is None else grad_inputs
    grad_x = grad_inputs.flatten(1) @ given.input_weight.flatten(0, 1) if wanted.x else None
    grad_input_weight = grad_bias = grad_projection = None
    if wanted.input_weight:
        grad_input_weight = (grad_inputs.flatten(1).T @ given.x).view(given.input_weight.shape)
    grad_weight = _summed_over_tokens(grad_sums, previous) if wanted.weight else None
    grad_input_bias = grad_inputs.sum(0) if wanted.input_bias else None
    if wanted.bias and grad_input_bias is not None and grad_inputs is grad_sums:
        grad_bias = grad_input_bias.clone()
    elif wanted.bias:
        grad_bias = grad_sums.sum(0)
    if wanted.projection and given.projection is not None:
        grad_projection = _summed_over_tokens(grad_projected, saved[..., -given.projection.shape[2] :])
    grad_weights = grad_input_weight, grad_weight, grad_input_bias, grad_bias, grad_projection
    return None, None, grad_x, grad_h, grad_c, *grad_weights


def _summed_over_tokens(grads: Tensor, operands: Tensor) -> Tensor:
    return torch.bmm(grads.permute(1, 2, 0), operands.transpose(0, 1))


def _by_autograd(
    mode: str, schedule: Tensor | None, given: Operands, wanted: Operands, grads: tuple[Tensor | None, ...]
) -> list[Tensor | None]:
    """Runs the layer again in plain ops, whose gradients can be differentiated or batched."""
    creates_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # One operand may have been computed from another. Aliases keep those paths out.
        aliases: list[Any] = [None if own is None else own.view_as(own) for own in given]
        results = _forward(formulas.steps, mode, schedule, Operands(*aliases), saves=False)
    pairs = [(result, grad) for result, grad in zip(results, grads, strict=False) if grad is not None]
    outputs, seeds = zip(*((result, grad) for result, grad in pairs if result.requires_grad), strict=True)
    inputs = [alias for alias, is_wanted in zip(aliases, wanted, strict=True) if is_wanted]
    found = iter(torch.autograd.grad(outputs, inputs, seeds, create_graph=creates_graph))
    return [next(found) if is_wanted else None for is_wanted in wanted]


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mode: str, schedule: Tensor | None, *operands: Any) -> tuple[Tensor | None, ...]:
        *results, saved, previous = _forward(STEPS, mode, schedule, Operands(*operands), saves=True)
        ctx.mode = mode
        ctx.save_for_backward(schedule, saved, previous, *operands)
        return tuple(results)

    backward = staticmethod(untraced(_backward))
