"""A timeline from `custom_frame_mappings`: what `ffprobe -show_frames -of json` prints."""

import json
import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

import av
import numpy as np

from torch_ocl.video.reading.approximate import TimestampTimeline
from torch_ocl.video.reading.index import may_store_fields_apart
from torch_ocl.video.reading.track import Track

_CHECKED_PACKETS = 16


def from_mappings(track: Track, mappings: Any, first_pts: int, packets: Iterable[av.Packet]) -> TimestampTimeline:
    """`packets` are the stream's, from its start. The list is checked against the first few, or all if in doubt."""
    index = track.stream.index
    try:
        frames = [frame for frame in _listed_frames(mappings) if _may_belong_to(frame, index)]
        pts, durations, is_key = np.array([_row(frame) for frame in frames], dtype=np.int64).reshape(-1, 3).T
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        causes = {RecursionError: "it is nested too deeply", KeyError: f"it lacks {error}"}
        raise ValueError(
            f'{track.source.name}: custom_frame_mappings must be JSON with a list of "frames", each with pts, '
            f"duration and key_frame ({causes.get(type(error), error)!s:.200})"
        ) from None
    # The frames of one stream follow one another, give or take a tick of rounding.
    overlap = (pts[:-1] + durations[:-1] > pts[1:] + 1).any()
    may_be_mixed = overlap and len(track.container.streams) > 1 and not all("stream_index" in f for f in frames)
    starts = np.sort(pts)
    if cause := _mismatch(track, starts, first_pts, packets, None if may_be_mixed else _CHECKED_PACKETS):
        raise ValueError(
            f"{track.source.name}: custom_frame_mappings does not describe stream {index}: {cause}. It may list "
            f"other streams or another file; make it with `ffprobe -select_streams {index} -show_frames -of json`"
        )
    boundaries = np.append(starts, starts[-1] + max(1, durations[pts.argmax()] or np.diff(starts[-2:]).sum()))
    return TimestampTimeline(track.time_base, boundaries.astype(np.float64), pts[is_key != 0], estimated=False)


def _listed_frames(mappings: Any) -> list[dict[str, Any]]:
    text = mappings.read() if hasattr(mappings, "read") else mappings
    sections = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    if "packets_and_frames" in sections:  # with -show_packets as well
        return [entry for entry in sections["packets_and_frames"] if entry.get("type") == "frame"]
    return sections["frames"]


def _may_belong_to(frame: dict[str, Any], index: int) -> bool:
    """`-show_entries` may leave out either label, and leaves a subtitle's entry empty."""
    is_video = frame.get("media_type", "video") == "video"
    return bool(frame) and is_video and int(frame.get("stream_index", index)) == index


def _row(frame: dict[str, Any]) -> tuple[int, int, int]:
    """Older releases of ffprobe put `pkt_` before the names, and all leave out a duration that the file lacks."""
    duration = frame.get("duration", frame.get("pkt_duration", 0))
    pts = frame["pkt_pts" if "pts" not in frame and "pkt_pts" in frame else "pts"]
    return int(pts), 0 if duration == "N/A" else int(duration), int(frame["key_frame"])


def _mismatch(
    track: Track, starts: np.ndarray, first_pts: int, packets: Iterable[av.Packet], limit: int | None
) -> str | None:
    if not len(starts):
        return "it lists no frame of it"
    if starts[0] != first_pts:
        return f"it starts at pts {starts[0]}, and the stream at {first_pts}"
    if len(repeated := starts[1:][starts[1:] == starts[:-1]]):
        return f"it lists pts {repeated[0]} twice"
    times = [(packet.pts, packet.dts) for packet in islice(packets, limit)]
    horizon = math.inf
    if len(times) == limit:  # No packet still to come is shown before the last one here is decoded.
        horizon = max((dts for _, dts in times if dts is not None), default=first_pts)
    listed = starts[starts <= horizon]
    stored = {pts for pts, _ in times if pts is not None and first_pts <= pts <= horizon}
    if unknown := set(listed.tolist()) - stored:
        return f"the stream has no frame at pts {min(unknown)}"
    # A few packets may give no frame, and fields that are stored apart give one for two.
    if len(listed) * (2 if may_store_fields_apart(track) else 1) < 0.75 * len(stored):
        return f"it lists only {len(listed)} of the first {len(stored)} frames"
    return None
