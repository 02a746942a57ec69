"""Finding frames by timestamp, without a scan. Positions are times in the stream's ticks."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from itertools import chain
from typing import cast

import av
import numpy as np

from torch_ocl.video.errors import TruncatedVideoError, VideoError
from torch_ocl.video.reading.index import stores_display_times
from torch_ocl.video.reading.timeline import TIME_SLACK_SECONDS, Decoded
from torch_ocl.video.reading.track import Track, fraction
from torch_ocl.video.reading.truncation import DURATION_SLACK_SECONDS, lacks_bytes

_ASSUMED_GROUP_SECONDS = 2
_MAX_FRAMES = 2**24
_MAX_REORDERED_FRAMES = 16
_FORMATS_WITHOUT_TIMES = cast(int, av.format.Flags.no_timestamps.value)
# They state only the longest stream's duration, which FFmpeg may hand on to the others.
_FORMATS_WITH_ONE_DURATION = ("matroska,webm", "flv", "asf", "nut", "wtv", "hls")


class TimestampTimeline:
    """Frames at the given times: evenly spread ones from the header, or a table that the user brings."""

    truncated = False

    def __init__(self, time_base: Fraction, boundaries: np.ndarray, keyframes: np.ndarray, estimated: bool) -> None:
        self._tick = float(time_base)
        self._boundaries = boundaries * time_base.numerator / time_base.denominator
        self._keyframes = np.unique(np.append(keyframes, boundaries[0]).astype(np.int64))
        # Aiming at an estimated frame's middle forgives the rounding of its true timestamp.
        self._targets = ((boundaries[:-1] + boundaries[1:]) / 2 if estimated else boundaries[:-1]).astype(np.int64)
        self.scanned = not estimated
        self.num_frames = len(boundaries) - 1
        self.begin_seconds, self.end_seconds = float(self._boundaries[0]), float(self._boundaries[-1])

    def positions_of(self, indices: np.ndarray) -> np.ndarray:
        return self._targets[indices]

    def positions_at(self, seconds: np.ndarray) -> np.ndarray:
        return np.floor((seconds + TIME_SLACK_SECONDS) / self._tick).astype(np.int64)

    def indices_between(self, start_seconds: float, stop_seconds: float) -> range:
        first = int(self._boundaries[1:-1].searchsorted(start_seconds + TIME_SLACK_SECONDS, side="right"))
        stop = int(self._boundaries[:-1].searchsorted(stop_seconds - TIME_SLACK_SECONDS))
        return range(first, max(stop, first + 1))

    def group_starts(self, positions: np.ndarray) -> np.ndarray:
        return self._keyframes[np.maximum(self._keyframes.searchsorted(positions, side="right") - 1, 0)]


def can_seek_by_timestamp(track: Track) -> bool:
    """Whether the file's timestamps are those of its frames."""
    format = track.container.format
    # A program stream stamps only some frames; after a seek, FFmpeg guesses wrong.
    return not format.flags & _FORMATS_WITHOUT_TIMES and format.name != "mpeg" and stores_display_times(track)


def from_header(track: Track, first_pts: int) -> TimestampTimeline | None:
    """None when the header says too little, or the file is cut short."""
    stream = track.stream
    rate = fraction(stream.average_rate) or fraction(stream.guessed_rate)
    # A GIF has no rate, only each frame's delay in hundredths of a second.
    if not rate or track.container.format.name == "gif" or lacks_bytes(track):
        return None
    frame_ticks = 1 / (rate * track.time_base)
    count = _frame_count(track, first_pts, frame_ticks)
    if not 0 < count <= _MAX_FRAMES:
        return None
    boundaries = first_pts + np.arange(count + 1) * float(frame_ticks)
    keyframes = np.array([entry.timestamp for entry in stream.index_entries if entry.is_keyframe])
    if len(keyframes) < 2 and not stream.frames:  # No index has been read, so guess where seeking pays.
        keyframes = boundaries[:: math.ceil(rate * _ASSUMED_GROUP_SECONDS)]
    return TimestampTimeline(track.time_base, boundaries, keyframes, estimated=True)


def _frame_count(track: Track, first_pts: int, frame_ticks: Fraction) -> int:
    """At the average rate; 0 if unknown."""
    stream, container = track.stream, track.container
    duration = 0 if container.format.name in _FORMATS_WITH_ONE_DURATION else stream.duration or 0
    # A fragmented MP4 counts only the frames of its first fragment.
    if duration and stream.frames >= max(1, len(stream.index_entries)):
        return min(round(duration / frame_ticks), stream.frames)
    bound = duration or round(Fraction(container.duration or 0, av.time_base) / track.time_base)
    end = _last_frame_end(track, first_pts, first_pts + bound, frame_ticks) if bound else None
    if end is None:
        return 0
    is_truncated = end < first_pts + duration - DURATION_SLACK_SECONDS / track.time_base
    return round((duration if is_truncated else end - first_pts) / frame_ticks)


def _last_frame_end(track: Track, first_pts: int, bound: int, frame_ticks: Fraction) -> Fraction | int | None:
    """From the stream's last packets, which lie before `bound`. None if they cannot be found, or are damaged."""
    back = math.ceil(_MAX_REORDERED_FRAMES * frame_ticks)  # The picture shown last need not be stored last.
    with closing(track.opener()()) as tail:
        while True:
            ends = []
            for packet in tail.packets if tail.seek(max(first_pts, bound - back)) else ():
                if packet.is_corrupt:
                    return None
                if packet.pts is not None and not packet.is_discard:
                    ends.append(packet.pts + (packet.duration or frame_ticks))
            if ends or bound - back <= first_pts:
                return None if tail.demux_failures else max(ends, default=None)
            back *= 4  # Asked for a time after the last picture, some demuxers go to the end of the file.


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

    def read(self, positions: list[int], may_continue: bool) -> Iterator[Decoded]:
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
            self.track.skip(packet)
        return False
