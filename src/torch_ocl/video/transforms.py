"""Transforms that the decoder applies as it converts each frame."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from torch_ocl.video.options import CropStep, Orientation, OutputOptions, ResizeStep, Size, Step, Triple

__all__ = ["CenterCrop", "DecoderTransform", "Normalize", "RandomCrop", "Resize"]


class DecoderTransform:
    """The base of the transforms that `VideoDecoder` accepts."""

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({arguments})"


class Resize(DecoderTransform):
    """Bilinear and antialiased, to (height, width). One number sets the shorter side and keeps the shape."""

    def __init__(self, size: int | Sequence[int]) -> None:
        self.size = _sides("Resize", size)

    def step(self, size: Size) -> Step:
        if len(self.size) == 2:
            return ResizeStep((self.size[0], self.size[1]))
        shorter = self.size[0]
        return ResizeStep((shorter * size[0] // min(size), shorter * size[1] // min(size)))


class _Crop(DecoderTransform):
    def __init__(self, size: int | Sequence[int]) -> None:
        sides = _sides(type(self).__name__, size)
        self.size = (sides[0], sides[-1])

    def step(self, size: Size) -> Step:
        spare_rows, spare_columns = size[0] - self.size[0], size[1] - self.size[1]
        if spare_rows < 0 or spare_columns < 0:
            raise ValueError(f"{self} is larger than the picture, which is {size[0]} high and {size[1]} wide")
        return CropStep(self._margin(spare_rows), self._margin(spare_columns), self.size)

    def _margin(self, spare: int) -> int:
        raise NotImplementedError


class CenterCrop(_Crop):
    """The middle (height, width) of the picture. One number gives a square."""

    def _margin(self, spare: int) -> int:
        return round(spare / 2)


class RandomCrop(_Crop):
    """A (height, width) window, placed once for each decoder by torch's generator."""

    def _margin(self, spare: int) -> int:
        return int(torch.randint(spare + 1, (), device="cpu"))


class Normalize(DecoderTransform):
    """(value - mean) / std for each of red, green and blue, on values in 0..1. The output is float32."""

    def __init__(self, mean: float | Sequence[float], std: float | Sequence[float]) -> None:
        self.mean = _per_channel("mean", mean)
        self.std = _per_channel("std", std)
        if 0.0 in self.std:
            raise ValueError(f"Normalize would divide by zero: std is {self.std}")


def output_options(
    transforms: Sequence[Any],
    upright_size: Size,
    orientation: Orientation,
    dtype: torch.dtype | None,
    over_8_bits: bool,
) -> OutputOptions:
    """Fix the transforms for one stream. With no `dtype`: float32 if `over_8_bits` or normalised, else uint8."""
    steps: list[Step] = []
    mean, std = [0.0] * 3, [1.0] * 3
    normalised = False
    for transform in map(_as_decoder_transform, transforms):
        if isinstance(transform, Normalize):
            # Resizing takes weighted means, so normalising commutes with every step.
            mean = [mean[c] + transform.mean[c] * std[c] for c in range(3)]
            std = [std[c] * transform.std[c] for c in range(3)]
            normalised = True
        else:
            steps.append(transform.step(steps[-1].size if steps else upright_size))
    if normalised and dtype == torch.uint8:
        raise ValueError("Normalize needs output_dtype=torch.float32, not torch.uint8")
    dtype = dtype or (torch.float32 if normalised or over_8_bits else torch.uint8)
    return OutputOptions(
        upright_size, orientation, tuple(steps), dtype, _per_channel("mean", mean), _per_channel("std", std)
    )


def _as_decoder_transform(transform: Any) -> Resize | _Crop | Normalize:
    """The transform itself, or our counterpart of torchvision's or torchcodec's; neither need be installed."""
    if isinstance(transform, Resize | _Crop | Normalize):
        return transform
    library, name = type(transform).__module__.partition(".")[0], type(transform).__name__
    if library not in ("torchvision", "torchcodec") or name not in ("Resize", "CenterCrop", "RandomCrop", "Normalize"):
        raise ValueError(f"the decoder applies Resize, CenterCrop, RandomCrop and Normalize, not {transform!r}")
    if name == "Normalize":
        return Normalize(transform.mean, transform.std)
    interpolation = getattr(transform, "interpolation", "bilinear")
    if getattr(interpolation, "value", interpolation) != "bilinear" or not getattr(transform, "antialias", True):
        raise ValueError(f"the decoder's resize is bilinear and antialiased, unlike {transform!r}")
    for option in ("max_size", "padding", "pad_if_needed"):
        if getattr(transform, option, None):
            raise ValueError(f"the decoder does not support {option} in {transform!r}")
    if name == "Resize":
        return Resize(transform.size)
    return CenterCrop(transform.size) if name == "CenterCrop" else RandomCrop(transform.size)


def _sides(name: str, size: Any) -> tuple[int, ...]:
    size = size.tolist() if hasattr(size, "tolist") else size
    try:
        sides = tuple(map(operator.index, size if isinstance(size, Sequence) else [size]))
    except TypeError:
        sides = ()
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise ValueError(f"{name} takes a positive whole number or a (height, width) pair of them, not {size!r}")
    return sides


def _per_channel(name: str, values: Any) -> Triple:
    numbers = torch.as_tensor(values, dtype=torch.float64, device="cpu").flatten().tolist()
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise ValueError(f"Normalize's {name} is one finite number or three, not {values!r}")
    red, green, blue = numbers * (3 // len(numbers))
    return red, green, blue
