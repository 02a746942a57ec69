"""Compares a hardware decoder's first frame with software's, which opening a stream has already decoded."""

import av
import numpy as np

from torch_ocl.video.errors import UnsupportedStreamError
from torch_ocl.video.surface import Surface, surface_of

MEAN_ERROR = 1 / 256  # of the full scale. Older codecs, such as MPEG-2 and JPEG, leave their rounding to the decoder.
_ROW_STEP = 7  # odd, to meet both fields


def check_size(frame: av.VideoFrame, expected: av.VideoFrame) -> None:
    """FFmpeg cannot crop the top or left of a picture in video memory, and leaves them on."""
    if (frame.width, frame.height) != (expected.width, expected.height):
        raise UnsupportedStreamError(
            f"its first frame is {frame.width}x{frame.height}, and software's is {expected.width}x{expected.height}"
        )


def check_pixels(frame: av.VideoFrame, expected: av.VideoFrame) -> None:
    surfaces = surface_of(frame), surface_of(expected)
    matrix, expected_matrix = (surface.layout.colour_matrix() * _units(surface) for surface in surfaces)
    if not np.allclose(matrix, expected_matrix, atol=0.01):
        raise UnsupportedStreamError("its first frame has another colour matrix or range than software's")
    for ours, theirs in zip(*map(_samples, surfaces), strict=True):
        if ours.shape != theirs.shape or np.abs(ours - theirs).mean() > MEAN_ERROR:
            raise UnsupportedStreamError("its first frame differs from software's")


def _full_scale(surface: Surface) -> int:
    return 1 << (16 if surface.layout.format.high_bits else surface.layout.format.bits)


def _units(surface: Surface) -> list[int]:
    """Of the colour matrix's columns: three samples and a constant."""
    return [*[_full_scale(surface)] * 3, 1]


def _samples(surface: Surface) -> list[np.ndarray]:
    return [channel[::_ROW_STEP] / np.float32(_full_scale(surface)) for channel in surface.channels()]
