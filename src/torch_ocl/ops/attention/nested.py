"""Just enough of nested tensors for `nn.TransformerEncoder`, which makes them from a padding mask in eval mode."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ocl.plan import decomposition


class Sequences:
    """A batch of sequences of different lengths. Packed, their rows follow one another; padded, they are a batch."""

    def __init__(self, lengths: Tensor, device: torch.device) -> None:
        self.lengths, self.device = lengths, device  # a nested tensor's sizes always lie on the CPU
        self._starts = lengths.cumsum(0) - lengths
        self._positions = torch.arange(int(lengths.max()), device="cpu")

    @classmethod
    def of(cls, nested: Tensor) -> "Sequences":
        sizes = nested._nested_tensor_size()
        if nested.dim() != 3 or (sizes[:, 1] != sizes[0, 1]).any():
            raise NotImplementedError("On ocl, a nested tensor must hold sequences of vectors of one size")
        return cls(sizes[:, 0], nested.device)

    @functools.cached_property
    def is_padding(self) -> Tensor:
        return (self._positions >= self.lengths[:, None]).to(self.device)

    def pad(self, packed: Tensor, value: float = 0) -> Tensor:
        rows = (self._starts[:, None] + self._positions).clamp(max=len(packed) - 1)
        padded = packed.index_select(0, rows.flatten().to(self.device)).unflatten(0, rows.shape)
        return padded.masked_fill_(self.is_padding[..., None], value)

    def pack(self, padded: Tensor) -> Tensor:
        is_real = torch.arange(padded.shape[1], device="cpu") < self.lengths[:, None]
        return padded.flatten(0, 1).index_select(0, is_real.flatten().nonzero()[:, 0].to(self.device))

    def nest(self, packed: Tensor) -> Tensor:
        width = torch.full_like(self.lengths, packed.shape[1])
        sizes, strides = torch.stack([self.lengths, width], 1), torch.stack([width, torch.ones_like(width)], 1)
        return torch._nested_view_from_buffer(packed.reshape(-1), sizes, strides, self._starts * width)


def packed_rows(nested: Tensor) -> Tensor:
    sizes = nested._nested_tensor_size()
    rows, width = int(sizes[:, 0].sum()), int(sizes[0, 1])
    if nested.is_contiguous():
        return nested.values()[: rows * width].view(rows, width)
    return torch.cat(nested.unbind())


@decomposition("_nested_tensor_from_mask_left_aligned")
def is_left_aligned(padded: Tensor, is_real: Tensor) -> bool:
    _check_mask(padded, is_real)
    return not (is_real[:, 1:] & ~is_real[:, :-1]).any().item()


@decomposition("_nested_tensor_from_mask")
def from_mask(padded: Tensor, is_real: Tensor, checks: bool) -> Tensor:
    _check_mask(padded, is_real)
    if checks and not is_left_aligned(padded, is_real):
        raise RuntimeError("Mask must be left-aligned without gaps")
    sequences = Sequences(((~is_real).cumsum(1) == 0).sum(1).cpu(), padded.device)
    return sequences.nest(sequences.pack(padded))


def to_padded_tensor(nested: Tensor, padding: float, output_size: Sequence[int] | None = None) -> Tensor:
    padded = Sequences.of(nested).pad(packed_rows(nested), padding)
    if output_size is None or tuple(output_size) == padded.shape:
        return padded
    if len(output_size) != 3 or any(size < least for size, least in zip(output_size, padded.shape, strict=True)):
        raise RuntimeError(f"output_size is {list(output_size)}, but must be at least {list(padded.shape)}")
    larger = padded.new_full(output_size, padding)
    larger[tuple(map(slice, padded.shape))] = padded
    return larger


def native_layer_norm(nested: Tensor, shape: Sequence[int], *parameters: Any) -> tuple[Tensor, ...]:
    out, mean, deviation = torch.native_layer_norm(packed_rows(nested), shape, *parameters)
    return Sequences.of(nested).nest(out), mean.view(-1), deviation.view(-1)


def _check_mask(padded: Tensor, is_real: Tensor) -> None:
    if is_real.dtype != torch.bool or padded.ndim != 3 or is_real.shape != padded.shape[:2]:
        raise RuntimeError(
            f"Expected a batch of N * L * D and a bool mask of N * L, not {list(padded.shape)} and a "
            f"{is_real.dtype} mask of {list(is_real.shape)}"
        )
