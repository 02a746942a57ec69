"""The exact frame index: which packet holds frame `i` of one sequential decode, and when it is shown.

Packets go to the codec with their number in place of their timestamp, so every frame names the packet it came
from. The order in which packets are shown is known in one of three ways:

- by timestamp, when the file's timestamps can be believed;
- by counting, when they cannot (H.264 in AVI, raw streams, joined recordings). Each group of pictures covers a
  known run of indices, and the reader counts the frames that come out of it;
- by decoding everything once, when packets and frames do not pair up.
"""

from fractions import Fraction
from itertools import islice

import numpy as np

from torch_ocl.video.errors import VideoError
from torch_ocl.video.reading.packets import UNSET, PacketTable, numbered
from torch_ocl.video.reading.timeline import TIME_SLACK_SECONDS
from torch_ocl.video.reading.track import Track, fraction

_TRIAL_PACKETS = 24
_PROGRESSIVE_FIELD_ORDERS = (0, 1)  # FFmpeg's "unknown" and "progressive"
_DEFAULT_RATE = Fraction(25)


class FrameIndex:
    scanned = True

    def __init__(self, track: Track, packets: PacketTable, first_shown: int, decode_all: bool) -> None:
        """`first_shown` is the number of the packet that gave the stream's first frame."""
        self.packets = packets
        self.truncated = packets.truncated
        self.counted = not _timestamps_give_order(track, packets)
        decode_all = decode_all or not packets.one_frame_each or _start_loses_frames(track, packets, self.counted)
        self.skippable = not (decode_all or self.counted)
        if decode_all:
            self.counted = False
            shown = _decoded_order(track, len(packets))
        elif self.counted:
            shown = np.flatnonzero(packets.visible)
        else:
            shown = _timestamp_order(packets, first_shown)
        if packets.truncated and self.skippable:
            shown = _without_uncertain_tail(shown, packets)
        elif packets.truncated:  # At most this many frames are stored before a lost one but shown after it.
            shown = shown[: max(0, len(shown) - track.stream.codec_context.reorder_depth)]
        if not len(shown):
            raise VideoError(f"{track.source.name}: the file is cut short before its first whole frame")

        self.num_frames = len(shown)
        self.packet_of_index = shown
        self.index_of_packet = np.full(len(packets), -1)
        self.index_of_packet[shown] = np.arange(len(shown))
        self.group_first_index = self._first_index_of_groups()
        ticks = _frame_boundaries(track, packets, shown)
        self.boundaries = ticks.astype(np.float64) * track.time_base.numerator / track.time_base.denominator
        self.durations = np.diff(ticks).astype(np.float64) * track.time_base.numerator / track.time_base.denominator
        self.begin_seconds, self.end_seconds = float(self.boundaries[0]), float(self.boundaries[-1])

    def _first_index_of_groups(self) -> np.ndarray:
        """The keyframe's own index. Frames stored after it but shown before it need the group before."""
        indices = np.where(self.index_of_packet < 0, self.num_frames, self.index_of_packet)
        earliest_from_here = np.minimum.accumulate(indices[::-1])[::-1]
        keys = self.packets.keyframes
        first = np.where(self.index_of_packet[keys] < 0, earliest_from_here[keys], indices[keys])
        first[0] = 0
        return np.maximum.accumulate(first)

    def group_of(self, index: int) -> int:
        return int(self.group_first_index.searchsorted(index, side="right")) - 1

    def positions_of(self, indices: np.ndarray) -> np.ndarray:
        return indices

    def positions_at(self, seconds: np.ndarray) -> np.ndarray:
        return self.boundaries[1:-1].searchsorted(seconds + TIME_SLACK_SECONDS, side="right")

    def indices_between(self, start_seconds: float, stop_seconds: float) -> range:
        first = int(self.positions_at(np.array(start_seconds)))
        stop = int(self.boundaries[:-1].searchsorted(stop_seconds - TIME_SLACK_SECONDS))
        return range(first, max(stop, first + 1))

    def group_starts(self, positions: np.ndarray) -> np.ndarray:
        return self.group_first_index[self.group_first_index.searchsorted(positions, side="right") - 1]


def stores_display_times(track: Track) -> bool:
    """AVI and ASF store decoding times only, and FFmpeg cannot work out the rest for these codecs."""
    codec = track.stream.codec_context.codec.canonical_name
    return track.container.format.name not in ("avi", "asf") or codec not in ("h264", "hevc", "vvc")


def may_store_fields_apart(track: Track) -> bool:
    codec = track.stream.codec_context
    return codec.codec.canonical_name == "h264" and codec.field_order not in _PROGRESSIVE_FIELD_ORDERS


def _increasing(values: np.ndarray) -> bool:
    return bool((values != UNSET).all() and (values[1:] > values[:-1]).all())


def _timestamps_give_order(track: Track, packets: PacketTable) -> bool:
    pts, dts = packets.pts[packets.visible], packets.dts[packets.visible]
    dts = dts[dts != UNSET]
    if not stores_display_times(track) or not _increasing(np.sort(pts)) or (dts[1:] < dts[:-1]).any():
        return False
    # A codec that reorders, under timestamps that never do, may have had them made up by a muxer.
    return not (track.stream.codec_context.reorder_depth and _increasing(pts))


def _start_loses_frames(track: Track, packets: PacketTable, counted: bool) -> bool:
    """Try the first packets where one might give no frame: counting would slip, and H.264 may store fields apart."""
    if not (counted or may_store_fields_apart(track)):
        return False
    count = min(_TRIAL_PACKETS, len(packets))
    return len(_decoded_order(track, count)) != packets.visible[:count].sum()


def _decoded_order(track: Track, count: int) -> np.ndarray:
    track.reopen()
    numbers = []
    for number, packet in enumerate(islice(track.packets, count)):
        numbers += [frame.pts for frame in track.decode(numbered(packet, number))]
    numbers += [frame.pts for frame in track.decode(None)]
    return np.array([number for number in dict.fromkeys(numbers) if number is not None], dtype=np.int64)


def _timestamp_order(packets: PacketTable, first_shown: int) -> np.ndarray:
    # A recording that starts in mid-group opens with pictures that cannot be decoded.
    start = packets.pts[first_shown] if first_shown < len(packets) else np.iinfo(np.int64).max
    shown = np.flatnonzero(packets.visible & (packets.pts >= start))
    return shown[np.argsort(packets.pts[shown])]


def _without_uncertain_tail(shown: np.ndarray, packets: PacketTable) -> np.ndarray:
    """A lost picture may belong before any frame that is shown after the last whole packet was due for decoding."""
    if not len(shown) or packets.dts[-1] == UNSET:
        return shown
    return shown[packets.pts[shown] <= packets.dts[-1]]


def _frame_boundaries(track: Track, packets: PacketTable, shown: np.ndarray) -> np.ndarray:
    """When each frame starts, and when the last ends, in the stream's ticks."""
    rate = fraction(track.stream.guessed_rate) or _DEFAULT_RATE
    durations = packets.duration[shown]
    durations = np.where(durations > 0, durations, max(1, round(1 / (rate * track.time_base))))
    origin = track.stream.start_time or 0
    starts = packets.pts[shown]
    if not (stores_display_times(track) and _increasing(starts)):
        starts = packets.dts[np.sort(shown)]
        starts = starts - starts[0] + origin if _increasing(starts) else origin + np.cumsum(durations) - durations
    return np.append(starts, starts[-1] + durations[-1])
