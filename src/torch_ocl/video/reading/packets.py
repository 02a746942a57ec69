"""One pass over a stream's packets, without decoding them."""

import math
import zlib
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import av
import numpy as np

from torch_ocl.video.reading.track import Track

UNSET = -(2**63)
_FIELDS = 6
_MATROSKA_SEGMENT_ID = bytes.fromhex("18538067")
_TRANSPORT_PACKET_BYTES = (188, 192, 204)
_DURATION_SLACK_SECONDS = 0.25

Landmark = tuple[int | None, int | None, int]


def landmark(packet: av.Packet) -> Landmark:
    """What identifies a packet after a seek, when demuxers may guess its timestamps differently."""
    return (packet.pos, zlib.crc32(packet) if packet.pos is None else None, packet.size)


@dataclass
class PacketTable:
    """A stream's packets in decoding order. A packet's place in that order is its number."""

    pts: np.ndarray
    dts: np.ndarray
    duration: np.ndarray
    size: np.ndarray
    position: np.ndarray
    visible: np.ndarray
    keyframes: np.ndarray
    """The numbers of the packets where decoding can start; 0 is always one."""
    landmarks: dict[Landmark, int]
    parameter_sets: dict[int, bytes]
    """For keyframes that carry none, the sets last sent inside the stream; empty bytes stand for the header's."""
    one_frame_each: bool
    cut_short: bool

    def __len__(self) -> int:
        return len(self.size)


def scan(track: Track, packets: Iterable[av.Packet]) -> PacketTable:
    rows = array("q")
    keyframes: list[int] = []
    landmarks: dict[Landmark, int] = {}
    inherited_sets: dict[int, bytes] = {}
    latest_sets = b""
    one_frame_each, ends_corrupt = True, False
    for number, packet in enumerate(packets):
        visible = not packet.is_discard and not track.bitstream.is_invisible(packet)
        fields = (packet.pts, packet.dts, packet.duration or 0, packet.size, packet.pos, visible)
        rows.extend(UNSET if field is None else field for field in fields)
        one_frame_each = one_frame_each and not track.bitstream.may_hold_no_picture(packet)
        ends_corrupt = packet.is_corrupt
        if packet.is_keyframe or number == 0:
            keyframes.append(number)
            mark = landmark(packet)
            landmarks[mark] = UNSET if mark in landmarks else number
            if own_sets := track.bitstream.parameter_sets(packet):
                latest_sets = own_sets
            else:
                inherited_sets[number] = latest_sets

    ends_corrupt = ends_corrupt or _ends_inside_a_transport_packet(track)
    columns = np.array(rows, dtype=np.int64).reshape(-1, _FIELDS).T
    cut_short = ends_corrupt or bool(track.demux_failures) or _header_promises_more(track, columns[0], columns[2])
    pts, dts, duration, size, position, shown = columns[:, : -1 if ends_corrupt else None]
    return PacketTable(
        pts,
        dts,
        duration,
        size,
        position,
        shown.astype(bool),
        np.array([number for number in keyframes if number < len(size)], dtype=np.int64),
        {mark: number for mark, number in landmarks.items() if number != UNSET},
        inherited_sets if latest_sets else {},
        one_frame_each,
        cut_short,
    )


def _ends_inside_a_transport_packet(track: Track) -> bool:
    """MPEG-TS gives no length, for the file or for a picture, so this is the only sign of a cut."""
    size = track.source.size
    return track.container.format.name == "mpegts" and all(size and size % unit for unit in _TRANSPORT_PACKET_BYTES)


def _header_promises_more(track: Track, pts: np.ndarray, duration: np.ndarray) -> bool:
    entries = track.stream.index_entries
    if track.source.size and len(entries):
        last = entries[len(entries) - 1]
        if last.pos + last.size > track.source.size:
            return True
    if not len(pts) or pts.max() == UNSET:
        return False
    end = float(int((pts + duration).max()) * track.time_base)
    container = track.container.format.name
    if container == "avi":  # Its header counts ticks, whether or not each has a picture.
        return end < float(track.stream.frames * track.time_base) - _DURATION_SLACK_SECONDS
    if container == "matroska,webm" and _matroska_size(track.source.head()) > (track.source.size or math.inf):
        # If only the trailing index is lost, the pictures still last as long as the file should.
        return end + float(int(duration.max()) * track.time_base) / 2 < (track.container.duration or 0) / av.time_base
    return False


def _matroska_size(head: bytes) -> int:
    """Where the file's one segment ends, or 0 if its writer could not say."""
    before, found, rest = head.partition(_MATROSKA_SEGMENT_ID)
    if not rest or not rest[0]:
        return 0
    # The leading zeros of the size's first byte count its further bytes. All ones mean "unknown".
    length = 9 - rest[0].bit_length()
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(rest[:length], "big") & unknown
    return 0 if size == unknown else len(before + found) + length + size
