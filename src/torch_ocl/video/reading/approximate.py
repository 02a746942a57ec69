"""Finding frames by timestamp, without a scan. Positions are times in the stream's ticks."""

import json
import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from typing import Any, cast

import av
import numpy as np

from torch_ocl.video.errors import TruncatedVideoError, VideoError
from torch_ocl.video.reading.index import stores_display_times
from torch_ocl.video.reading.timeline import TIME_SLACK_SECONDS, Decoded
from torch_ocl.video.reading.track import Track, fraction

_ASSUMED_GROUP_SECONDS = 2
_MOST_FRAMES = 2**24
_FORMATS_WITHOUT_TIMES = cast(int, av.format.Flags.no_timestamps.value)


class TimestampTimeline:
    """Frames at the given times: evenly spread ones from the header, or a table that the user brings."""

    scanned = False
    cut_short = False

    def __init__(self, time_base: Fraction, boundaries: np.ndarray, keyframes: np.ndarray, estimated: bool) -> None:
        self._tick = float(time_base)
        self._boundaries = boundaries * time_base.numerator / time_base.denominator
        self._keyframes = np.unique(np.append(keyframes, boundaries[0]).astype(np.int64))
        # Aiming at an estimated frame's middle forgives the rounding of its true timestamp.
        self._aims = ((boundaries[:-1] + boundaries[1:]) / 2 if estimated else boundaries[:-1]).astype(np.int64)
        self.num_frames = len(boundaries) - 1
        self.begin_seconds, self.end_seconds = float(self._boundaries[0]), float(self._boundaries[-1])

    def positions_of(self, indices: np.ndarray) -> np.ndarray:
        return self._aims[indices]

    def positions_at(self, seconds: np.ndarray) -> np.ndarray:
        return np.floor((seconds + TIME_SLACK_SECONDS) / self._tick).astype(np.int64)

    def indices_between(self, start_seconds: float, stop_seconds: float) -> range:
        first = int(self._boundaries[1:-1].searchsorted(start_seconds + TIME_SLACK_SECONDS, side="right"))
        stop = int(self._boundaries[:-1].searchsorted(stop_seconds - TIME_SLACK_SECONDS))
        return range(first, max(stop, first + 1))

    def group_starts(self, positions: np.ndarray) -> np.ndarray:
        return self._keyframes[np.maximum(self._keyframes.searchsorted(positions, side="right") - 1, 0)]

    def reader(self, track: Track) -> "TimestampReader":
        return TimestampReader(track, self)


def from_header(track: Track, first_pts: int | None) -> TimestampTimeline | None:
    """None when the header says too little, or the file's timestamps are not those of its frames."""
    stream, container = track.stream, track.container
    rate = fraction(stream.average_rate) or fraction(stream.guessed_rate)
    if first_pts is None or not rate or container.format.flags & _FORMATS_WITHOUT_TIMES:
        return None
    if container.format.name == "mpeg":  # A program stream stamps only some frames; after a seek, FFmpeg guesses wrong.
        return None
    if container.format.name == "gif":  # It has no rate, only each frame's delay in hundredths of a second.
        return None
    if not stores_display_times(track) or not (stream.duration or container.duration):
        return None
    if stream.duration:
        seconds = stream.duration * track.time_base
    else:  # These containers give the time at which the file ends.
        seconds = Fraction(container.duration or 0, av.time_base) - first_pts * track.time_base
    count = round(seconds * rate)
    count = min(count, stream.frames or count)
    if not 0 < count <= _MOST_FRAMES:
        return None
    boundaries = first_pts + np.arange(count + 1) * float(1 / (rate * track.time_base))
    keyframes = np.array([entry.timestamp for entry in stream.index_entries if entry.is_keyframe])
    if len(keyframes) < 2 and not stream.frames:  # No index has been read, so guess where seeking pays.
        keyframes = boundaries[:: math.ceil(rate * _ASSUMED_GROUP_SECONDS)]
    return TimestampTimeline(track.time_base, boundaries, keyframes, estimated=True)


def from_mappings(track: Track, mappings: Any) -> TimestampTimeline:
    """From ffprobe's `-show_frames -of json`, as text or a file object."""
    try:
        frames = json.loads(mappings.read() if hasattr(mappings, "read") else mappings)["frames"]
        rows = sorted((_field(f, "pts"), _field(f, "duration"), _field(f, "key_frame")) for f in frames)
        pts, durations, is_key = np.array(rows, dtype=np.int64).T
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f'{track.source.name}: custom_frame_mappings must be JSON with a list of "frames", each with pts, '
            f"duration and key_frame ({type(error).__name__}: {error})"
        ) from error
    boundaries = np.append(pts, pts[-1] + max(1, durations[-1])).astype(np.float64)
    return TimestampTimeline(track.time_base, boundaries, pts[is_key != 0], estimated=False)


def _field(frame: dict[str, Any], name: str) -> int:
    return int(frame[f"pkt_{name}"] if name not in frame and f"pkt_{name}" in frame else frame[name])


class TimestampReader:
    """Gives the last frame that starts at or before each time, which takes one frame of look-ahead."""

    def __init__(self, track: Track, timeline: TimestampTimeline) -> None:
        self.track = track
        self._timeline = timeline
        self._wanted: list[int] = []
        self._begin(round(timeline.begin_seconds / track.time_base))

    def _begin(self, position: int) -> None:
        self._position = position
        self._latest_sent = position
        self._current: av.VideoFrame | None = None
        self._ready: deque[av.VideoFrame] = deque()
        self._drained = False

    def continues_to(self, position: int) -> bool:
        return self._position <= position and int(self._timeline.group_starts(np.array(position))) <= self._latest_sent

    def read(self, positions: list[int], may_go_on: bool) -> Iterator[Decoded]:
        self._wanted = positions
        for position in positions:
            if not self.continues_to(position):
                self._seek(position)
            frame = self._decode_until(position)
            time_base = self.track.time_base
            yield Decoded(frame, float((frame.pts or 0) * time_base), float(self._duration(frame) * time_base))

    def _duration(self, frame: av.VideoFrame) -> Fraction:
        timeline = self._timeline
        average = (timeline.end_seconds - timeline.begin_seconds) / timeline.num_frames
        return Fraction(frame.duration or average / self.track.time_base)

    def _decode_until(self, position: int) -> av.VideoFrame:
        self._position = position
        while self._ready or not self._drained:
            if not self._ready:
                self._feed()
            elif self._current is None or (self._ready[0].pts or 0) <= position:
                self._current = self._ready.popleft()
            else:
                return self._current
        name, seconds = self.track.source.name, float(position * self.track.time_base)
        if self._current is None and self.track.last_error:
            raise VideoError(f"{name}: the frame at {seconds:g} s is damaged ({self.track.last_error})")
        if self._current is None or position >= (self._current.pts or 0) + self._duration(self._current) + 1:
            raise TruncatedVideoError(
                f"{name}: no frame at {seconds:g} s: the file is cut short, or its header overstates its length; "
                'seek_mode="exact" counts the frames that are there'
            )
        return self._current

    def _feed(self) -> None:
        packet = next(self.track.packets, None)
        if packet is None:
            self._drained = True
            self._ready.extend(self.track.decode(None))
        elif not packet.is_corrupt:
            self._ready.extend(self.track.decode(packet, self._needed(packet)))

    def _needed(self, packet: av.Packet) -> bool:
        """Not if a frame already sent replaces this one before the next wanted time."""
        if packet.pts is None:
            return True
        self._latest_sent = max(self._latest_sent, packet.pts)
        following = bisect_left(self._wanted, packet.pts)
        return following == len(self._wanted) or not packet.pts < self._latest_sent <= self._wanted[following]

    def _seek(self, position: int) -> None:
        """Step further and further back until the first frame to come out is not late."""
        begin = self._timeline.begin_seconds / self.track.time_base
        back = 0
        while position - back > begin:
            if self.track.seek(position - back) and self._starts_by(position):
                return
            back = max(2 * back, math.ceil(1 / self.track.time_base / 2))
        self.track.reopen()
        self._begin(round(begin))

    def _starts_by(self, position: int) -> bool:
        for packet in self.track.packets:
            if packet.is_keyframe:
                if packet.pts is None or packet.pts > position:
                    return False
                self.track.packets = chain([packet], self.track.packets)
                self._begin(packet.pts)
                while not self._ready and not self._drained:
                    self._feed()
                return bool(self._ready) and (self._ready[0].pts or 0) <= position
            self.track.pass_over(packet)
        return False
