"""What a decoder returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(repr=False)
class Frame:
    """One picture, (C, H, W) or (H, W, C), and when it is shown. Unpacks into its three fields."""

    data: torch.Tensor
    pts_seconds: float
    duration_seconds: float

    def __post_init__(self) -> None:
        if self.data.ndim != 3:
            raise ValueError(f"a frame's data has 3 dimensions, not shape {tuple(self.data.shape)}")
        self.pts_seconds = float(self.pts_seconds)
        self.duration_seconds = float(self.duration_seconds)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.data, self.pts_seconds, self.duration_seconds))

    def __repr__(self) -> str:
        return _describe(self)


@dataclass(repr=False)
class FrameBatch:
    """Pictures with any leading dimensions. The times have those dimensions and are float64 CPU tensors."""

    data: torch.Tensor
    pts_seconds: torch.Tensor
    duration_seconds: torch.Tensor

    def __post_init__(self) -> None:
        leading = self.data.shape[:-3]
        if self.data.ndim < 3 or not leading == self.pts_seconds.shape == self.duration_seconds.shape:
            raise ValueError(
                f"data of shape {tuple(self.data.shape)} does not go with times of shapes "
                f"{tuple(self.pts_seconds.shape)} and {tuple(self.duration_seconds.shape)}"
            )

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, key: Any) -> "FrameBatch":
        return FrameBatch(self.data[key], self.pts_seconds[key], self.duration_seconds[key])

    def __iter__(self) -> Iterator["FrameBatch"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return _describe(self)


@dataclass(frozen=True)
class CpuFallbackStatus:
    """True when a hardware decoder was chosen but software decodes; `reason` says why."""

    reason: str | None = None
    status_known: bool = True

    def __bool__(self) -> bool:
        return self.reason is not None

    def __str__(self) -> str:
        return f"decoding in software: {self.reason}" if self else "no fallback"


def _describe(frames: Frame | FrameBatch) -> str:
    data = frames.data
    return (
        f"{type(frames).__name__}(data=<{tuple(data.shape)} {data.dtype} on {data.device}>, "
        f"pts_seconds={frames.pts_seconds}, duration_seconds={frames.duration_seconds})"
    )
