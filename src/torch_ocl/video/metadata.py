"""What a video stream is, under torchcodec's field names."""

import math
from dataclasses import dataclass, fields
from fractions import Fraction

import av
import numpy as np

from torch_ocl.video.options import Orientation
from torch_ocl.video.reading.probing import StreamInfo
from torch_ocl.video.reading.track import Track, fraction

# FFmpeg's names for the codes of ITU-T H.273, where 2 is "unspecified".
_MATRICES = "gbr bt709 - - fcc bt470bg smpte170m smpte240m ycgco bt2020nc bt2020c smpte2085 chroma-derived-nc"
_MATRICES += " chroma-derived-c ictcp"
_PRIMARIES = "- bt709 - - bt470m bt470bg smpte170m smpte240m film bt2020 smpte428 smpte431 smpte432"
_TRANSFERS = "- bt709 - - bt470m bt470bg smpte170m smpte240m linear log100 log316 iec61966-2-4 bt1361e iec61966-2-1"
_TRANSFERS += " bt2020-10 bt2020-12 smpte2084 smpte428 arib-std-b67"
_RANGES = "- tv pc"


@dataclass(repr=False)
class VideoStreamMetadata:
    """The stream once turned upright, and before any transform. As with torchcodec's, callers may add attributes.

    Fields without a suffix are the best estimates. Those `_from_content` need a scan or frame mappings.
    """

    stream_index: int
    media_type: str
    codec: str
    bit_rate: float | None
    time_base: Fraction
    width: int
    height: int
    pixel_aspect_ratio: Fraction | None
    rotation: float | None
    """Degrees counter-clockwise, before any mirroring from left to right. Frames turn by the nearest quarter."""
    pixel_format: str
    color_space: str | None
    color_range: str | None
    color_primaries: str | None
    color_transfer_characteristic: str | None
    num_frames: int
    average_fps: float
    duration_seconds: float
    begin_stream_seconds: float
    end_stream_seconds: float
    num_frames_from_header: int | None
    average_fps_from_header: float | None
    duration_seconds_from_header: float | None
    begin_stream_seconds_from_header: float | None
    num_frames_from_content: int | None
    begin_stream_seconds_from_content: float | None
    end_stream_seconds_from_content: float | None

    def __repr__(self) -> str:
        return "VideoStreamMetadata:" + "".join(f"\n  {f.name}: {getattr(self, f.name)}" for f in fields(self))


def _display_matrix(frame: av.VideoFrame) -> list[int] | None:
    """a, b, c and d, where a stored pixel (x, y) is shown at (a x + c y, b x + d y)."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    return None if side_data is None else np.frombuffer(bytes(side_data), np.int32)[[0, 1, 3, 4]].tolist()


def orientation_of(frame: av.VideoFrame) -> Orientation:
    """The frame's display matrix, mirrored or not, rounded to quarter turns."""
    a, b, c, d = _display_matrix(frame) or (1, 0, 0, 1)
    if abs(b) > abs(a):
        return Orientation(transpose=True, flip_rows=b < 0, flip_columns=c < 0)
    return Orientation(transpose=False, flip_rows=d < 0, flip_columns=a < 0)


def _rotation(frame: av.VideoFrame) -> float | None:
    """FFmpeg's own angle takes a mirror for half a turn."""
    if (matrix := _display_matrix(frame)) is None:
        return None
    a, b, c, d = matrix
    degrees = round(math.degrees(math.atan2(-b, -a if a * d < b * c else a)), 2)
    return -180.0 if degrees == 180 else degrees + 0.0


def describe(track: Track, info: StreamInfo, orientation: Orientation) -> VideoStreamMetadata:
    stream, timeline, frame = track.stream, info.timeline, info.first_frame
    height, width = orientation.turn((frame.height, frame.width))
    duration = timeline.end_seconds - timeline.begin_seconds
    header_rate = fraction(stream.average_rate)
    aspect = fraction(stream.sample_aspect_ratio)
    return VideoStreamMetadata(
        stream_index=stream.index,
        media_type="video",
        codec=stream.codec_context.codec.canonical_name,
        bit_rate=stream.codec_context.bit_rate or None,
        time_base=track.time_base,
        width=width,
        height=height,
        pixel_aspect_ratio=1 / aspect if aspect and orientation.transpose else aspect,
        rotation=_rotation(frame),
        pixel_format=frame.format.name,
        color_space=_name(_MATRICES, frame.colorspace),
        color_range=_name(_RANGES, frame.color_range),
        color_primaries=_name(_PRIMARIES, frame.color_primaries),
        color_transfer_characteristic=_name(_TRANSFERS, frame.color_trc),
        num_frames=timeline.num_frames,
        average_fps=timeline.num_frames / duration,
        duration_seconds=duration,
        begin_stream_seconds=timeline.begin_seconds,
        end_stream_seconds=timeline.end_seconds,
        num_frames_from_header=stream.frames or None,
        average_fps_from_header=float(header_rate) if header_rate else None,
        duration_seconds_from_header=float(stream.duration * track.time_base) if stream.duration else None,
        begin_stream_seconds_from_header=(
            None if stream.start_time is None else float(stream.start_time * track.time_base)
        ),
        num_frames_from_content=timeline.num_frames if timeline.scanned else None,
        begin_stream_seconds_from_content=timeline.begin_seconds if timeline.scanned else None,
        end_stream_seconds_from_content=timeline.end_seconds if timeline.scanned else None,
    )


def _name(names: str, code: int) -> str | None:
    name = dict(enumerate(names.split())).get(code, "-")
    return None if name == "-" else name
