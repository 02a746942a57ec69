"""Random frames, and the float64 answer for them. It shares no arithmetic with the interfaces."""

import re
from typing import NamedTuple

import av
import numpy as np
import torch

from torch_ocl.video.options import CropStep, OutputOptions, Size
from torch_ocl.video.surface import plane_bytes

# Each standard's H.273 code and the shares of red and blue in its luma.
MATRICES = {"bt601": (6, 0.299, 0.114), "bt709": (1, 0.2126, 0.0722), "bt2020": (9, 0.2627, 0.0593)}


class Sample(NamedTuple):
    frame: av.VideoFrame
    rgb: torch.Tensor
    """(height, width, 3) float64 in 0..1."""


def random_frame(format: str, size: Size, matrix: str = "bt709", full_range: bool = False, seed: int = 0) -> Sample:
    """Noise in a planar or semi-planar YUV format or in RGB32, with noise in the rows' padding too."""
    height, width = size
    generator = np.random.default_rng(seed)
    frame = av.VideoFrame(width, height, format)
    bits = frame.format.components[0].bits
    unused_low_bits = 16 - bits if re.fullmatch(r"p\d+le", format) else 0
    planes = []
    for plane in frame.planes:
        stored = plane_bytes(plane).view(np.uint8 if bits == 8 else np.uint16).reshape(plane.height, -1)
        samples = generator.integers(0, 2**bits, stored.shape)
        stored[:] = samples << unused_low_bits
        planes.append(samples.astype(np.float64))
    if frame.format.is_rgb:
        pixels = planes[0][:, : 4 * width].reshape(height, width, 4)
        return Sample(frame, torch.from_numpy(pixels[..., [format.index(c) for c in "rgb"]] / 255))

    frame.colorspace, red, blue = MATRICES[matrix]
    frame.color_range = 2 if full_range else 1
    if len(planes) == 2:
        planes = [planes[0], planes[1][:, 0::2], planes[1][:, 1::2]]
    rows = np.arange(height) // (16 // frame.format.chroma_height(16))
    columns = np.arange(width) // (16 // frame.format.chroma_width(16))
    y, u, v = planes[0][:, :width], planes[1][rows][:, columns], planes[2][rows][:, columns]
    if full_range:
        y, u, v = y / (2**bits - 1), (u - 2 ** (bits - 1)) / (2**bits - 1), (v - 2 ** (bits - 1)) / (2**bits - 1)
    else:
        scale = 2 ** (bits - 8)
        y, u, v = (y / scale - 16) / 219, (u / scale - 128) / 224, (v / scale - 128) / 224
    r = y + 2 * (1 - red) * v
    b = y + 2 * (1 - blue) * u
    g = (y - red * r - blue * b) / (1 - red - blue)
    return Sample(frame, torch.from_numpy(np.stack([r, g, b], axis=-1).clip(0, 1)))


def transformed(rgb: torch.Tensor, options: OutputOptions) -> torch.Tensor:
    """What `options` make of a picture, before any scaling to 0..255 or normalising."""
    picture = rgb.permute(2, 0, 1)
    picture = picture.mT if options.orientation.transpose else picture
    picture = picture.flip(1) if options.orientation.flip_rows else picture
    picture = picture.flip(2) if options.orientation.flip_columns else picture
    for step in options.steps_for((rgb.shape[0], rgb.shape[1])):
        if isinstance(step, CropStep):
            picture = picture[:, step.top : step.top + step.size[0], step.left : step.left + step.size[1]]
        else:
            picture = _resize_rows(_resize_rows(picture, step.size[0]).mT, step.size[1]).mT
    return picture.permute(1, 2, 0)


def _resize_rows(picture: torch.Tensor, rows: int) -> torch.Tensor:
    """A triangle filter, as wide as one output row when shrinking and as one input row when enlarging."""
    scale = picture.shape[1] / rows
    inputs = torch.arange(picture.shape[1], dtype=torch.float64) + 0.5
    outputs = (torch.arange(rows, dtype=torch.float64) + 0.5) * scale
    weights = (1 - (inputs - outputs[:, None]).abs() / max(scale, 1)).clamp(min=0)
    return (weights / weights.sum(1, keepdim=True)) @ picture


def error_in_levels(actual: torch.Tensor, rgb: torch.Tensor, options: OutputOptions) -> float:
    """The largest error of an output frame, in 255ths of the full scale."""
    actual = actual.cpu().double()
    if options.dtype == torch.uint8:
        actual = actual / 255
    else:
        actual = actual * actual.new_tensor(options.std) + actual.new_tensor(options.mean)
    return 255 * float((actual - transformed(rgb, options)).abs().max())


def psnr(first: torch.Tensor, second: torch.Tensor) -> float:
    """In dB, between uint8 pictures."""
    return float(10 * torch.log10(255**2 / (first.cpu().double() - second.cpu().double()).square().mean()))
