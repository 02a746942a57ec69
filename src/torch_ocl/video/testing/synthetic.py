"""Small videos made on the spot, in which every frame differs from every other."""

import io
from collections.abc import Iterable
from fractions import Fraction

import av
import numpy as np

from torch_ocl.video.options import Size


def picture(index: int, size: Size) -> np.ndarray:
    """(height, width, 3) uint8: drifting waves of colour and a moving bright square."""
    rows, columns = np.ogrid[: size[0], : size[1]]
    waves = [
        np.sin(columns / (7 + 4 * c) + index / (3 + c)) * np.cos(rows / (13 - 3 * c) - index / 7) for c in range(3)
    ]
    pixels = (127 + 110 * np.stack(waves, axis=-1)).astype(np.uint8)
    top, left = 2 * index % size[0], 3 * index % size[1]
    pixels[top : top + 8, left : left + 8] = 255
    return pixels


def encode(
    codec: str = "mpeg4",
    container: str = "mp4",
    *,
    frames: int | Iterable[int] = 30,
    size: Size = (48, 64),
    pixel_format: str = "yuv420p",
    rate: int | Fraction = 25,
    options: dict[str, str] | None = None,
    container_options: dict[str, str] | None = None,
) -> bytes:
    """An encoded file. `frames` is a count, or each frame's time in units of 1 / `rate`."""
    file = io.BytesIO()
    with av.open(file, "w", format=container, container_options=container_options) as output:
        stream = output.add_stream(codec, rate, {"g": "10", "threads": "1", **(options or {})})
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *size, pixel_format
        for index, time in enumerate(range(frames) if isinstance(frames, int) else frames):
            frame = av.VideoFrame.from_ndarray(picture(index, size), format="rgb24")
            frame.pts, frame.time_base = time, 1 / Fraction(rate)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()
