"""What is learnt about a stream when it is opened."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import av

from torch_ocl.video.errors import VideoError
from torch_ocl.video.reading.approximate import TimestampReader, TimestampTimeline, can_seek_by_timestamp, from_header
from torch_ocl.video.reading.exact import ExactReader
from torch_ocl.video.reading.index import FrameIndex
from torch_ocl.video.reading.mappings import from_mappings
from torch_ocl.video.reading.packets import numbered, scan
from torch_ocl.video.reading.timeline import Reader, Timeline
from torch_ocl.video.reading.track import Track

_MAX_PACKETS_BEFORE_A_FRAME = 2000


@dataclass
class StreamInfo:
    timeline: Timeline
    first_frame: av.VideoFrame
    """Only a frame tells the rotation, and headers are often wrong about size and colour."""
    open_reader: Callable[..., Reader]
    """Takes a track's `open_codec` and `strict`."""


def probe(track: Track, seek_mode: str, mappings: Any) -> StreamInfo:
    track.codec.thread_count = 1
    first_frame, opening_packets = _first_frame(track)
    first_shown = first_frame.pts or 0
    timeline: TimestampTimeline | None = None
    skips_scan = (mappings is not None or seek_mode == "approximate") and can_seek_by_timestamp(track)
    if skips_scan and (first_pts := opening_packets[first_shown].pts) is not None:
        if mappings is not None:
            timeline = from_mappings(track, mappings, first_pts, chain(opening_packets, track.packets))
        else:
            timeline = from_header(track, first_pts)
    if timeline is not None:
        open_track = track.opener()
        return StreamInfo(timeline, first_frame, lambda *codec: TimestampReader(open_track(*codec), timeline))
    packets = scan(track, chain(opening_packets, track.packets))
    index = FrameIndex(track, packets, first_shown, decode_all=seek_mode == "decoded")
    open_track = track.opener()
    return StreamInfo(index, first_frame, lambda *codec: ExactReader(open_track(*codec), index))


def _first_frame(track: Track) -> tuple[av.VideoFrame, list[av.Packet]]:
    """The first frame, whose `pts` is its packet's number, and the packets that were read to get it."""
    packets: list[av.Packet] = []
    if frames := _decode_first_keyframe(track, opening := list(islice(track.packets, 2))):
        return frames[0], opening
    track.packets = chain(opening, track.packets)
    while not frames and len(packets) < _MAX_PACKETS_BEFORE_A_FRAME and (packet := next(track.packets, None)):
        frames = _decode_numbered(track, packet, len(packets))
        packets.append(packet)
    frames = frames or (track.decode(None) if packets else [])
    if frames:
        return frames[0], packets
    codec = track.codec
    if not packets or packets[-1].is_corrupt:
        cause = "the file is cut short before its first whole frame"
    else:
        cause = (
            f"no frame of its {codec.name} stream ({codec.width}x{codec.height}) decodes: it is damaged, "
            f"or its frames are too large ({track.last_error or 'no keyframe found'})"
        )
    raise VideoError(f"{track.source.name}: {cause}")


def _decode_first_keyframe(track: Track, opening: list[av.Packet]) -> list[av.VideoFrame]:
    """If the first packet is also shown first, its frame need not wait for the packets that reordering holds back."""
    if len(opening) < 2:
        return []
    first, second = opening
    if first.is_discard or not first.is_keyframe or first.pts is None or second.pts is None or second.pts < first.pts:
        return []
    frames = _decode_numbered(track, first, 0) or track.decode(None)
    track.codec.flush_buffers()
    return frames


def _decode_numbered(track: Track, packet: av.Packet, number: int) -> list[av.VideoFrame]:
    times = packet.pts, packet.dts
    frames = track.decode(numbered(packet, number))
    packet.pts, packet.dts = times
    return frames
