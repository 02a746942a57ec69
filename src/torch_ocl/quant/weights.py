"""A packed weight, and the layers' functions of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ocl.ops.packed import checks
from torch_ocl.ops.packed.definitions import DEQUANTIZE, EMBEDDING, EXPERTS, LINEAR


class PackedWeight:
    """A weight of `shape` in a quantised format, such as "q4_k". It is frozen: no gradient reaches it.

    blocks: its uint8 bytes in any shape, as the gguf package reads them. They are not copied.
    sides, scalars: the other tensors and integers of a format that has them. GGUF's have none.
    """

    def __init__(
        self,
        blocks: Tensor,
        format: str,
        shape: Sequence[int],
        sides: Sequence[Tensor] = (),
        scalars: Sequence[int] = (),
    ) -> None:
        if not isinstance(blocks, Tensor):
            raise TypeError(f"packed blocks must be a tensor, not {type(blocks).__name__}")
        self.blocks, self.format, self.shape = blocks, format.lower(), torch.Size(shape)
        self.sides, self.scalars = tuple(sides), tuple(scalars)
        checks.check_weight(*self._arguments())

    def __repr__(self) -> str:
        return f"PackedWeight({self.format}, shape={tuple(self.shape)}, device={self.device})"

    @property
    def device(self) -> torch.device:
        return self.blocks.device

    def to(self, device: torch.device | str | int) -> PackedWeight:
        device = torch.device(device)
        sides = [side.to(device) for side in self.sides]
        return PackedWeight(self.blocks.to(device), self.format, self.shape, sides, self.scalars)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        return DEQUANTIZE(dtype, *self._arguments())

    def _arguments(self, *others: Tensor | None) -> tuple[Any, ...]:
        """For the ops. `others` must be on its device."""
        for tensor in (*others, *self.sides):
            if tensor is not None and tensor.device != self.device:
                raise ValueError(f"the packed weight is on {self.device}, but another tensor is on {tensor.device}")
        sides = [side.detach() if side.requires_grad else side for side in self.sides]
        return self.blocks, self.format, list(self.shape), sides, list(self.scalars)


def linear(x: Tensor, weight: PackedWeight, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, in x's dtype or autocast's. Sums are in float32."""
    return _linear(_autocast(x), bias, False, weight)


def transposed_linear(x: Tensor, weight: PackedWeight) -> Tensor:
    """`x @ weight`, which takes the gradient of a linear layer's output to that of its input."""
    return _linear(x, None, True, weight)


def expert_linear(x: Tensor, weight: PackedWeight, indices: Tensor) -> Tensor:
    """Multiplies each row of x by the matrix that its index chooses from a weight of (experts, outputs, inputs).

    For indices of (tokens, slots), x is (tokens, slots, inputs), or (tokens, 1, inputs) where a token's experts share
    their input. The result is (tokens, slots, outputs). Indices may have any other shape likewise.
    """
    return _experts(_autocast(x), indices, False, weight)


def embedding(indices: Tensor, weight: PackedWeight, dtype: torch.dtype = torch.float32) -> Tensor:
    """The weight's rows for the indices. No other row is decoded."""
    return EMBEDDING(indices, dtype, *weight._arguments(indices))


def _autocast(x: Tensor) -> Tensor:
    if x.device.type != "meta" and torch.is_autocast_enabled(x.device.type) and x.dtype in checks.FLOATS:
        return x.to(torch.get_autocast_dtype(x.device.type))
    return x


# A formula that is registered with the op would run Python in every call, with or without gradients.
def _linear(x: Tensor, bias: Tensor | None, is_transposed: bool, weight: PackedWeight) -> Tensor:
    if torch.is_grad_enabled() and (x.requires_grad or bias is not None and bias.requires_grad):
        return _Linear.apply(x, bias, is_transposed, weight)
    return LINEAR(x, bias, is_transposed, *weight._arguments(x, bias))


def _experts(x: Tensor, indices: Tensor, is_transposed: bool, weight: PackedWeight) -> Tensor:
    if torch.is_grad_enabled() and x.requires_grad:
        return _Experts.apply(x, indices, is_transposed, weight)
    return EXPERTS(x, indices, is_transposed, *weight._arguments(x, indices))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, is_transposed: bool, weight: PackedWeight) -> Tensor:
        ctx.weight, ctx.is_transposed = weight, is_transposed
        ctx.bias_dtype = None if bias is None else bias.dtype
        return LINEAR(x, bias, is_transposed, *weight._arguments(x, bias))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        of_x = _linear(gradient, None, not ctx.is_transposed, ctx.weight) if ctx.needs_input_grad[0] else None
        of_bias = None
        if ctx.needs_input_grad[1]:
            of_bias = gradient.unsqueeze(0).flatten(0, -2).sum(0, dtype=ctx.bias_dtype)
        return of_x, of_bias, None, None


class _Experts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, indices: Tensor, is_transposed: bool, weight: PackedWeight) -> Tensor:
        ctx.weight, ctx.is_transposed, ctx.shape = weight, is_transposed, x.shape
        ctx.save_for_backward(indices)
        return EXPERTS(x, indices, is_transposed, *weight._arguments(x, indices))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (indices,) = ctx.saved_tensors
        return _experts(gradient, indices, not ctx.is_transposed, ctx.weight).sum_to_size(ctx.shape), None, None, None
