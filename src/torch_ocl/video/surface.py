"""A frame's planes as they lie in memory, and the matrix that turns their samples into RGB."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import av
import numpy as np

from torch_ocl.video.errors import UnsupportedStreamError
from torch_ocl.video.options import Size

# The shares of red and blue in luma, by ITU-T H.273 matrix code. Like FFmpeg, take untagged video for BT.601.
_BT601 = (0.299, 0.114)
_LUMA_SHARES = {
    1: (0.2126, 0.0722),
    2: _BT601,
    3: _BT601,
    4: (0.30, 0.11),
    5: _BT601,
    6: _BT601,
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
    10: (0.2627, 0.0593),
}
_RGB_MATRIX_CODE = 0
_YCGCO_MATRIX_CODE = 8
_FULL_RANGE_CODE = 2
_CHROMA_SHIFTS = {"420": (1, 1), "422": (1, 0), "444": (0, 0)}


@dataclass(frozen=True)
class PixelFormat:
    arrangement: Literal["planar", "semiplanar", "packed"]
    """Three planes; luma and interleaved chroma; or one plane of four samples to a pixel."""
    bits: int
    shift_x: int = 0
    shift_y: int = 0
    high_bits: bool = False
    """Whether samples fill the top of their 16 bits, as in P010."""
    channels: tuple[int, int, int] = (0, 1, 2)
    """Where red, green and blue lie in a packed pixel."""

    @property
    def sample_bytes(self) -> int:
        return 1 if self.bits == 8 else 2

    @property
    def plane_count(self) -> int:
        return {"planar": 3, "semiplanar": 2, "packed": 1}[self.arrangement]


@lru_cache
def pixel_format(name: str) -> PixelFormat | None:
    """The layout behind one of FFmpeg's names, or None if FFmpeg must convert it first. Alpha is ignored."""
    if match := re.fullmatch(r"yuv[aj]?(420|422|444)p(?:(9|10|12|14|16)le)?", name):
        return PixelFormat("planar", int(match[2] or 8), *_CHROMA_SHIFTS[match[1]])
    if match := re.fullmatch(r"yuv444p(10|12)msble", name):
        return PixelFormat("planar", int(match[1]), high_bits=True)
    if match := re.fullmatch(r"p([02])(10|12|16)le", name):
        return PixelFormat("semiplanar", int(match[2]), 1, int(match[1] == "0"), high_bits=True)
    if name in ("nv12", "nv16"):
        return PixelFormat("semiplanar", 8, 1, int(name == "nv12"))
    if match := re.fullmatch(r"(rgb[a0]|bgr[a0]|[a0]rgb|[a0]bgr)(64le)?", name):
        red, green, blue = map(match[1].index, "rgb")
        return PixelFormat("packed", 16 if match[2] else 8, channels=(red, green, blue))
    return None


@dataclass(frozen=True)
class Layout:
    """All about a frame but its pixels. Frames of one stream nearly always share it."""

    format: PixelFormat
    size: Size
    pitches: tuple[int, ...]
    """Bytes from one row to the next, in each plane."""
    matrix_code: int
    full_range: bool

    @property
    def plane_rows(self) -> tuple[int, ...]:
        chroma_rows = -(-self.size[0] >> self.format.shift_y)
        return (self.size[0], chroma_rows, chroma_rows)[: len(self.pitches)]

    def colour_matrix(self) -> np.ndarray:
        """The 3x4 matrix from a pixel's three stored samples, and 1, to RGB in 0..1."""
        bits = self.format.bits
        largest = 2**bits - 1
        if self.format.arrangement == "packed":
            return np.eye(3, 4) / largest
        step = 2 ** (bits - 8)
        zeros = np.array([0 if self.full_range else 16, 128, 128]) * step
        spans = np.array([largest] * 3) if self.full_range else np.array([219, 224, 224]) * step
        linear = _to_rgb(self.matrix_code) / spans
        return np.column_stack([linear / (2 ** (16 - bits) if self.format.high_bits else 1), -linear @ zeros])


def _to_rgb(matrix_code: int) -> np.ndarray:
    if matrix_code == _YCGCO_MATRIX_CODE:
        return np.array([[1.0, -1, 1], [1, 1, 0], [1, -1, -1]])
    red, blue = _LUMA_SHARES[matrix_code]
    green = 1 - red - blue
    red_gain, blue_gain = 2 * (1 - red), 2 * (1 - blue)
    return np.array([[1, 0, red_gain], [1, -blue * blue_gain / green, -red * red_gain / green], [1, blue_gain, 0]])


def layout_of(frame: av.VideoFrame, format_name: str | None = None) -> Layout | None:
    """None unless the frame's planes can be read as they are. `format_name` is what a hardware frame holds."""
    name = format_name or frame.format.name
    format = pixel_format(name)
    if format is None:
        return None
    pitches = tuple(plane.line_size for plane in frame.planes[: format.plane_count])
    if min(pitches) <= 0 or any(pitch % format.sample_bytes for pitch in pitches):
        return None
    # Some encoders leave 0, which stands for RGB, on YUV video.
    matrix_code = 2 if frame.colorspace == _RGB_MATRIX_CODE else int(frame.colorspace)
    if format.arrangement != "packed" and matrix_code not in (*_LUMA_SHARES, _YCGCO_MATRIX_CODE):
        raise UnsupportedStreamError(f"its colour matrix (H.273 code {matrix_code}) is not supported")
    full_range = frame.color_range == _FULL_RANGE_CODE or name.startswith("yuvj")
    return Layout(format, (frame.height, frame.width), pitches, matrix_code, full_range)


@dataclass(frozen=True)
class Surface:
    """A frame in host memory, in a format that `pixel_format` knows."""

    layout: Layout
    planes: tuple[np.ndarray, ...]
    """Each plane's bytes, padding included; they belong to the frame."""
    converted_from: str | None
    """The decoded format, if FFmpeg had to convert it."""

    def channels(self) -> list[np.ndarray]:
        """Views of the three channels' samples, chroma at its own resolution."""
        format, width = self.layout.format, self.layout.size[1]
        planes = [
            plane.view(f"<u{format.sample_bytes}").reshape(rows, -1)
            for plane, rows in zip(self.planes, self.layout.plane_rows, strict=True)
        ]
        if format.arrangement == "packed":
            return [planes[0][:, channel : 4 * width : 4] for channel in format.channels]
        if format.arrangement == "semiplanar":
            planes = [planes[0], planes[1][:, 0::2], planes[1][:, 1::2]]
        chroma_width = -(-width >> format.shift_x)
        return [planes[0][:, :width], planes[1][:, :chroma_width], planes[2][:, :chroma_width]]


def surface_of(frame: av.VideoFrame) -> Surface:
    """The frame's own planes; or, for any other pixel format, FFmpeg's conversion of them to RGB."""
    converted_from = None
    layout = layout_of(frame)
    if layout is None:
        converted_from = frame.format.name
        frame = _through_ffmpeg(frame)
        layout = layout_of(frame)
        assert layout is not None
    planes = tuple(map(plane_bytes, frame.planes[: layout.format.plane_count]))
    return Surface(layout, planes, converted_from)


def plane_bytes(plane: Any) -> np.ndarray:
    return np.frombuffer(plane, np.uint8)


def bits_per_sample(frame: av.VideoFrame) -> int:
    return max(component.bits for component in frame.format.components)


def _through_ffmpeg(frame: av.VideoFrame) -> av.VideoFrame:
    # Asked for the format that a frame has, FFmpeg would return it as it is, even with its rows stored bottom up.
    choices = ("rgba64le", "bgra64le") if bits_per_sample(frame) > 8 else ("rgba", "bgra")
    try:
        return frame.reformat(format=choices[frame.format.name == choices[0]], threads=1)
    except av.FFmpegError as error:
        raise UnsupportedStreamError(f"FFmpeg cannot convert {frame.format.name} to RGB ({error.strerror})") from error
