"""Software decode into CPU tensors."""

import threading
from typing import Any

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter

from torch_ocl.video.interface import DeviceInterface
from torch_ocl.video.options import CropStep, OutputOptions
from torch_ocl.video.surface import Surface, surface_of

# On these, at even sizes, swscale repeats chroma samples as every interface does; elsewhere it interpolates.
_SWSCALE_FORMATS = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p")
_SWSCALE_MATRIX_CODES = (1, 2, 4, 5, 6, 7, 9)


class CpuInterface(DeviceInterface):
    survives_fork = True

    def __init__(self, device: torch.device, options: OutputOptions) -> None:
        super().__init__(device, options)
        self._per_thread = threading.local()

    def prepare(self, frame: av.VideoFrame) -> torch.Tensor:
        """All the work, since this is the part that runs side by side."""
        options = self.options
        picture = self._swscale(frame) if self._suits_swscale(frame) else _to_rgb(surface_of(frame))
        picture = _transform(picture, options)
        if options.dtype == torch.float32:
            return (picture - picture.new_tensor(options.mean)).div_(picture.new_tensor(options.std))
        return picture if picture.dtype == torch.uint8 else picture.mul(255).round_()

    def convert(self, surface: Any, out: torch.Tensor) -> None:
        out.copy_(surface)

    def describe(self) -> str:
        return "decoded and converted in host memory"

    def _suits_swscale(self, frame: av.VideoFrame) -> bool:
        return (
            self.options.dtype == torch.uint8
            and frame.format.name in _SWSCALE_FORMATS
            and frame.colorspace in _SWSCALE_MATRIX_CODES
            and frame.width % 2 == frame.height % 2 == 0
        )

    def _swscale(self, frame: av.VideoFrame) -> torch.Tensor:
        if not hasattr(self._per_thread, "reformatter"):
            self._per_thread.reformatter = VideoReformatter()
        return torch.from_numpy(self._per_thread.reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray())


def _to_rgb(surface: Surface) -> torch.Tensor:
    """(height, width, 3) float32 in 0..1."""
    format, (height, width) = surface.layout.format, surface.layout.size
    first, *chroma = surface.channels()
    chroma = [c.repeat(1 << format.shift_x, 1).repeat(1 << format.shift_y, 0)[:height, :width] for c in chroma]
    samples = torch.from_numpy(np.stack([first, *chroma], axis=-1, dtype=np.float32))
    matrix = torch.from_numpy(surface.layout.colour_matrix()).float()
    with torch.autocast("cpu", enabled=False):
        return torch.nn.functional.linear(samples, matrix[:, :3], matrix[:, 3]).clamp_(0, 1)


def _transform(picture: torch.Tensor, options: OutputOptions) -> torch.Tensor:
    steps = options.steps_for((picture.shape[0], picture.shape[1]))
    orientation = options.orientation
    if orientation.transpose:
        picture = picture.transpose(0, 1)
    if flipped := [axis for axis, flip in enumerate((orientation.flip_rows, orientation.flip_columns)) if flip]:
        picture = picture.flip(flipped)
    for step in steps:
        if isinstance(step, CropStep):
            picture = picture.narrow(0, step.top, step.size[0]).narrow(1, step.left, step.size[1])
        else:
            batch = picture.contiguous()[None].permute(0, 3, 1, 2)
            batch = torch.nn.functional.interpolate(batch, step.size, mode="bilinear", antialias=True)
            picture = batch[0].permute(1, 2, 0)
    return picture
