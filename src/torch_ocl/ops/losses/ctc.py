"""Connectionist temporal classification, by the forward and backward recursions of Graves et al. (2006)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torch_ocl.kernels.copy import contiguous, fill, to_dtype
from torch_ocl.kernels.loops import launch_loops
from torch_ocl.plan import Builder, Failure, Kernel, View, routine
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.runtime.launcher import run

Lengths = Sequence[int] | torch.Tensor


@routine("_ctc_loss", "_ctc_loss.Tensor")
def ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int,
    zero_infinity: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    return run(_ctc_loss, log_probs, *_describe(log_probs, targets, input_lengths, target_lengths, blank), blank)


@routine("_ctc_loss_backward", "_ctc_loss_backward.Tensor")
def ctc_loss_backward(
    grad: torch.Tensor,
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    losses: torch.Tensor,
    alpha: torch.Tensor,
    blank: int,
    zero_infinity: bool,
) -> torch.Tensor:
    targets, spans, states = _describe(log_probs, targets, input_lengths, target_lengths, blank)
    steps, batch, _ = log_probs.shape
    _check(alpha.shape == (batch, steps, states), "log_alpha does not come from these arguments")
    _check(grad.shape == losses.shape == (batch,), "expected one loss and one gradient for each sample")
    return run(_ctc_loss_backward, grad, log_probs, targets, spans, alpha, blank, zero_infinity)


def _describe(
    log_probs: torch.Tensor, targets: torch.Tensor, input_lengths: Lengths, target_lengths: Lengths, blank: int
) -> tuple[torch.Tensor, torch.Tensor, int]:
    """The targets, each sample's (steps, labels, first label), and the most states that a sample has."""
    steps, labels = (
        lengths.tolist() if isinstance(lengths, torch.Tensor) else lengths
        for lengths in (input_lengths, target_lengths)
    )
    _check(log_probs.numel(), "log_probs tensor must not be empty")
    _check(log_probs.ndim == 3 and log_probs.is_floating_point(), "log_probs must be floating, with 3 dimensions")
    _check(
        targets.ndim in (1, 2) and not targets.is_floating_point(), "targets must be integers, with 1 or 2 dimensions"
    )
    _check(0 <= blank < log_probs.shape[2], "blank must be in label range")
    _check(len(steps) == log_probs.shape[1], "input_lengths must be of size batch_size")
    _check(len(labels) == log_probs.shape[1], "target_lengths must be of size batch_size")
    _check(min(*steps, *labels) >= 0, "Expected input_lengths and target_lengths to have value at least 0")
    _check(max(steps) <= len(log_probs), f"Expected input_lengths to have value at most {len(log_probs)}")
    if targets.ndim == 1:
        _check(len(targets) == sum(labels), f"Expected the concatenated targets to have size {sum(labels)}")
        starts = np.cumsum([0, *labels[:-1]])
    else:
        fits = len(targets) == len(labels) and targets.shape[1] >= max(labels)
        _check(fits, f"Expected targets to have {len(labels)} rows of size at least {max(labels)}")
        starts = np.arange(len(labels)) * targets.shape[1]
    spans = torch.from_numpy(np.array([steps, labels, starts], np.int64).T.copy()).to(log_probs.device)
    return targets.to(log_probs.device), spans, 2 * max(labels) + 1


def _check(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(f"ctc_loss: {message}")


def _ctc_loss(p: Builder, log_probs: View, targets: View, spans: View, states: int, blank: int) -> tuple[View, View]:
    losses = p.empty(log_probs.sizes[1:2], log_probs.dtype)
    return losses, _recurse(p, _arguments(p, log_probs, targets, spans, states, blank), losses)


def _ctc_loss_backward(
    p: Builder, grad: View, log_probs: View, targets: View, spans: View, alpha: View, blank: int, zero_infinity: bool
) -> View:
    arguments = _arguments(p, log_probs, targets, spans, alpha.sizes[2], blank)
    grad_x = p.empty(log_probs.sizes, compute_dtype(log_probs.dtype))
    launch_loops(
        p,
        Kernel("ops/losses/ctc_gradient.cl"),
        log_probs.sizes[0] * log_probs.sizes[1],
        writes=["grad_x"],
        grad_x=grad_x,
        grad=contiguous(p, grad),
        alpha=contiguous(p, alpha),
        beta=_recurse(p, arguments, None),
        zero_infinity=int(zero_infinity),
        **arguments,
    )
    return to_dtype(p, grad_x, log_probs.dtype)


def _recurse(p: Builder, arguments: dict[str, Any], losses: View | None) -> View:
    """The log-probability of reaching each state: forwards in time where there are `losses`, or else backwards."""
    steps, batch, _ = arguments["log_probs"].sizes
    dtype = compute_dtype(arguments["log_probs"].dtype)
    paths = fill(p, p.empty((batch, steps, arguments["max_states"]), dtype), -torch.inf)
    states = arguments["max_states"]
    local = min(64 if states <= 64 else 256, p.device.group_size) if p.device.is_gpu else 1
    kernel = Kernel("ops/losses/ctc_paths.cl", is_resident=p.device.is_gpu and states <= local)
    p.launch(kernel, [batch], [local], writes=["paths", "losses"], paths=paths, losses=losses, **arguments)
    return paths


def _arguments(p: Builder, log_probs: View, targets: View, spans: View, states: int, blank: int) -> dict[str, Any]:
    return {
        "log_probs": contiguous(p, log_probs),
        "targets": contiguous(p, to_dtype(p, targets, torch.int64)),
        "spans": spans,
        **dict(zip(("max_steps", "batch", "classes"), log_probs.sizes, strict=True)),
        "max_states": states,
        "blank": blank,
        "out_of_range": Failure("a target is not a class"),
    }
