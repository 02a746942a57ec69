"""What a decoder asks of an interface: plain data, the same for every device."""

from dataclasses import dataclass

import torch

Size = tuple[int, int]
"""Height and width."""

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Orientation:
    """How to turn a stored picture upright: swap its axes, then reverse those named."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    def turn(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transpose else size


@dataclass(frozen=True)
class CropStep:
    top: int
    left: int
    size: Size


@dataclass(frozen=True)
class ResizeStep:
    """Bilinear and antialiased, as `torch.nn.functional.interpolate` does it."""

    size: Size


Step = CropStep | ResizeStep


@dataclass(frozen=True)
class OutputOptions:
    """From a decoded frame to its pixels in the batch.

    In order: convert to RGB in 0..1, turn upright, run `steps_for(...)`, then either round to uint8's 0..255 or,
    for float32, subtract `mean` and divide by `std`.
    """

    upright_size: Size
    """The stream's size once turned upright, which the steps were made for."""
    orientation: Orientation = Orientation()
    steps: tuple[Step, ...] = ()
    dtype: torch.dtype = torch.uint8
    mean: Triple = (0.0, 0.0, 0.0)
    std: Triple = (1.0, 1.0, 1.0)

    @property
    def size(self) -> Size:
        """The size of every output frame."""
        return self.steps[-1].size if self.steps else self.upright_size

    def steps_for(self, stored_size: Size) -> tuple[Step, ...]:
        """The steps for one frame, whose size may differ from the stream's."""
        starts_by_resizing = bool(self.steps) and isinstance(self.steps[0], ResizeStep)
        if starts_by_resizing or self.orientation.turn(stored_size) == self.upright_size:
            return self.steps
        return (ResizeStep(self.upright_size), *self.steps)
