"""`torch.lstm`, `gru`, `rnn_tanh` and `rnn_relu`, a whole layer at a time.

PyTorch's own composite, which goes cell by cell, gets every call that something may trace or transform, and every call
that is not plainly valid. So errors are PyTorch's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_ocl.ops.layers.recurrent import resident, steps
from torch_ocl.ops.layers.recurrent.definitions import INFERENCE
from torch_ocl.ops.layers.recurrent.gradient import Operands, run_layer
from torch_ocl.ops.layers.recurrent.layer import Layer, parameter_shapes
from torch_ocl.plan.layout import bucket
from torch_ocl.runtime import devices, torch_internals
from torch_ocl.runtime.native import core

_AUTOCAST_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_LONGEST_IN_ONE_PLAN = 2048  # beyond so many steps, the device takes far longer than Python


def padded(mode: str, x: Tensor, hx: Any, *options: Any) -> tuple[Tensor, ...]:
    network, batch_first = _Network(mode, hx if mode == "lstm" else [hx], *options[:-1]), options[-1]
    if not (x.ndim == 3 and network.takes(x, x.shape[0 if batch_first else 1])):
        return torch_internals.call_composite(getattr(torch.ops.aten, mode).input, x, hx, *options)
    x = x.transpose(0, 1) if batch_first else x
    if network.suits_one_plan(x):
        out, *states = INFERENCE(mode, x, network.states, network.parameters, network.has_biases, network.layers)
    else:
        out, *states = network.run(x.flatten(0, 1), None)
        out = torch_internals.unsafe_view(out, (*x.shape[:2], -1))
    return out.transpose(0, 1) if batch_first else out, *states


def packed(mode: str, x: Tensor, batch_sizes: Tensor, hx: Any, *options: Any) -> tuple[Tensor, ...]:
    batch_sizes = batch_sizes.cpu()  # the composite would read the device's memory from the host
    network = _Network(mode, hx if mode == "lstm" else [hx], *options)
    # A graph cannot hold the upload of a schedule.
    schedule = _schedule(batch_sizes, len(x)) if x.ndim == 2 and not core.is_capturing() else None
    if schedule is None or not network.takes(x, len(schedule) - len(batch_sizes)):
        return torch_internals.call_composite(getattr(torch.ops.aten, mode).data, x, batch_sizes, hx, *options)
    rows = torch.nn.functional.pad(x, (0, 0, 0, bucket(len(x)) - len(x)))  # so that few plans serve the products
    out, *states = network.run(rows, schedule.to(x.device, non_blocking=True))
    return torch_internals.unsafe_view(out[: len(x)], (len(x), -1)), *states


def _schedule(batch_sizes: Tensor, tokens: int) -> Tensor | None:
    """As definitions.py describes it, if the sizes are those of a PackedSequence."""
    if torch_internals.is_transformed([batch_sizes]) or batch_sizes.dtype != torch.int64 or batch_sizes.ndim != 1:
        return None
    sizes = batch_sizes.numpy()
    ending = sizes - np.append(sizes[1:], 0)  # the sequences that end at each time
    if not len(sizes) or sizes.min() < 1 or sizes.max() > tokens or ending.min() < 0 or sizes.sum() != tokens:
        return None
    lengths = np.repeat(np.arange(1, len(sizes) + 1), ending)[::-1]
    return torch.from_numpy(np.concatenate([lengths, sizes.cumsum() - sizes]))


@dataclass(frozen=True)
class _Network:
    mode: str
    states: Sequence[Tensor]
    parameters: Sequence[Tensor]
    has_biases: bool
    layers: int
    dropout: float
    is_training: bool
    is_bidirectional: bool

    @property
    def directions(self) -> int:
        return 1 + self.is_bidirectional

    @property
    def has_projection(self) -> bool:
        return self.states[0].shape[2] != self.states[-1].shape[2]

    def takes(self, x: Tensor, batch: int) -> bool:
        tensors = [x, *self.states, *self.parameters]
        if torch_internals.is_transformed(tensors) or not x.is_ocl:  # type: ignore[attr-defined]
            return False
        if len({own.device for own in tensors}) > 1 or not all(map(Tensor.numel, tensors)):
            return False
        if len(self.states) != 1 + (self.mode == "lstm") or any(state.ndim != 3 for state in self.states):
            return False
        dtypes = {own.dtype for own in tensors}
        if dtypes == {torch.float64}:
            has_dtypes = devices.device(x.device.index).capabilities.fp64
        else:
            has_dtypes = dtypes <= set(_AUTOCAST_DTYPES) and (len(dtypes) == 1 or torch.is_autocast_enabled("ocl"))
        has_states = all(state.shape[:2] == (self.layers * self.directions, batch) for state in self.states)
        shapes = parameter_shapes(self._layer(x.dtype), x.shape[-1], self.layers, self.has_biases)
        return has_dtypes and has_states and [own.shape for own in self.parameters] == shapes

    def suits_one_plan(self, x: Tensor) -> bool:
        """Whether nothing is kept for backward, and the plan has few launches. `x` has time first."""
        if torch.is_grad_enabled() and any(own.requires_grad for own in (x, *self.states, *self.parameters)):
            return False
        if torch.is_autocast_enabled("ocl") or (self.is_training and self.dropout):
            return False
        if (length := x.shape[0]) < steps.FEW_STEPS:
            return True
        p = devices.device(x.get_device()).builder()
        return length <= _LONGEST_IN_ONE_PLAN and resident.serves(p, self._layer(x.dtype), length)

    def _layer(self, dtype: torch.dtype) -> Layer:
        (_, batch, width), hidden = self.states[0].shape, self.states[-1].shape[2]
        return Layer(self.mode, False, self.directions, batch, hidden, width, width != hidden, dtype)

    def run(self, x: Tensor, schedule: Tensor | None) -> tuple[Tensor, ...]:
        """From a row for each token, to the output with a dimension for the directions, and the last states."""
        is_cast = torch.is_autocast_enabled("ocl") and x.dtype in _AUTOCAST_DTYPES
        dtype = torch.get_autocast_dtype("ocl") if is_cast else x.dtype
        each = len(self.parameters) // (self.layers * self.directions)
        states = [state.to(dtype) for state in self.states]
        firsts = zip(*(state.chunk(self.layers) for state in states), strict=True) if self.layers > 1 else [states]
        lasts = []
        for layer, (h, *c) in enumerate(firsts):
            if layer and self.is_training and self.dropout:
                x = torch.dropout(x, self.dropout, True)
            own = self.parameters[layer * self.directions * each : (layer + 1) * self.directions * each]
            weights: list[Any] = [_stacked(own[kind::each]).to(dtype) for kind in range(each)]
            weights[2:2] = [] if self.has_biases else [None, None]
            weights += [] if self.has_projection else [None]
            operands = Operands(x.flatten(1).to(dtype), h, c[0] if c else None, *weights)
            x, *last = run_layer(self.mode, schedule, operands)
            lasts.append(last[: len(self.states)])
        return x, *(torch.cat(parts) if self.layers > 1 else parts[0] for parts in zip(*lasts, strict=True))


def _stacked(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(tensors)) if len(tensors) > 1 else tensors[0].unsqueeze(0)
