"""Any chain of crops and resizes along one axis, as one weighted sum of neighbouring source pixels."""

from dataclasses import dataclass

import numpy as np

from torch_ocl.video.options import CropStep, OutputOptions, Size


@dataclass(frozen=True)
class Taps:
    """Output `i` is the sum over `k` of `weights[i, k] * source[starts[i] + k]`. No tap leaves the source."""

    source_length: int
    starts: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    @property
    def is_window(self) -> bool:
        """Whether the outputs are just a run of the source."""
        return self.width == 1 and bool((np.diff(self.starts) == 1).all())

    def then(self, following: "Taps") -> "Taps":
        used = following.starts[:, None] + np.arange(following.width)
        firsts = self.starts[used]
        width = int((firsts[:, -1] - firsts[:, 0]).max()) + self.width
        starts = np.minimum(firsts[:, 0], self.source_length - width)
        columns = (firsts - starts[:, None])[..., None] + np.arange(self.width)
        weights = np.zeros((len(following), width))
        rows = np.arange(len(following))[:, None, None]
        np.add.at(weights, (rows, columns), following.weights[..., None] * self.weights[used])
        return Taps(self.source_length, starts, weights)

    def mirrored(self) -> "Taps":
        """For the source stored in reverse. The outputs are reversed too, so that `starts` still ascends."""
        return Taps(self.source_length, (self.source_length - self.width - self.starts)[::-1], self.weights[::-1, ::-1])


def window(source_length: int, start: int, length: int) -> Taps:
    return Taps(source_length, np.arange(start, start + length), np.ones((length, 1)))


def resize(source_length: int, length: int) -> Taps:
    """A triangle filter, widened when shrinking so that it antialiases."""
    scale = source_length / length
    radius = max(scale, 1.0)
    centres = (np.arange(length) + 0.5) * scale - 0.5
    firsts = np.maximum(np.floor(centres - radius).astype(np.int64) + 1, 0)
    lasts = np.minimum(np.ceil(centres + radius).astype(np.int64) - 1, source_length - 1)
    width = int((lasts - firsts).max()) + 1
    starts = np.minimum(firsts, source_length - width)
    weights = np.maximum(1 - np.abs(starts[:, None] + np.arange(width) - centres[:, None]) / radius, 0)
    return Taps(source_length, starts, weights / weights.sum(axis=1, keepdims=True))


def stored_taps(options: OutputOptions, stored_size: Size) -> tuple[Taps, Taps]:
    """Taps down and across the picture as it is stored. Turning it upright is left to the output's strides."""
    orientation = options.orientation
    axes = []
    for axis, length in enumerate(orientation.turn(stored_size)):
        taps = window(length, 0, length)
        for step in options.steps_for(stored_size):
            if isinstance(step, CropStep):
                taps = taps.then(window(len(taps), (step.top, step.left)[axis], step.size[axis]))
            else:
                taps = taps.then(resize(len(taps), step.size[axis]))
        axes.append(taps.mirrored() if (orientation.flip_rows, orientation.flip_columns)[axis] else taps)
    return (axes[1], axes[0]) if orientation.transpose else (axes[0], axes[1])
