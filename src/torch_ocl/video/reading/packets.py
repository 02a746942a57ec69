"""One pass over a stream's packets, without decoding them."""

import zlib
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import av
import numpy as np

from torch_ocl.video.reading.track import Track
from torch_ocl.video.reading.truncation import ends_inside_a_transport_packet, header_promises_more

UNSET = -(2**63)
_FIELDS = 6

Fingerprint = tuple[int | None, int | None, int]


def fingerprint(packet: av.Packet) -> Fingerprint:
    """What identifies a packet after a seek, when demuxers may guess its timestamps differently."""
    return (packet.pos, zlib.crc32(packet) if packet.pos is None else None, packet.size)


def numbered(packet: av.Packet, number: int) -> av.Packet:
    """Stamp the packet with its number, which its frame will carry as `pts`."""
    packet.pts, packet.dts = number, None
    return packet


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
    fingerprints: dict[Fingerprint, int]
    parameter_sets: dict[int, bytes]
    """For keyframes that carry none, the sets last sent inside the stream; empty bytes stand for the header's."""
    one_frame_each: bool
    truncated: bool

    def __len__(self) -> int:
        return len(self.size)


def scan(track: Track, packets: Iterable[av.Packet]) -> PacketTable:
    rows = array("q")
    keyframes: list[int] = []
    fingerprints: dict[Fingerprint, int] = {}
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
            key = fingerprint(packet)
            fingerprints[key] = UNSET if key in fingerprints else number
            if own_sets := track.bitstream.parameter_sets(packet):
                latest_sets = own_sets
            else:
                inherited_sets[number] = latest_sets

    ends_corrupt = ends_corrupt or ends_inside_a_transport_packet(track)
    columns = np.array(rows, dtype=np.int64).reshape(-1, _FIELDS).T
    timed = columns[:, columns[0] != UNSET]
    truncated = ends_corrupt or bool(track.demux_failures) or header_promises_more(track, timed[0], timed[2])
    ends_corrupt |= truncated and track.container.format.name == "asf"  # Its demuxer pads a part of a picture.
    pts, dts, duration, size, position, shown = columns[:, : -1 if ends_corrupt else None]
    return PacketTable(
        pts,
        dts,
        duration,
        size,
        position,
        shown.astype(bool),
        np.array([number for number in keyframes if number < len(size)], dtype=np.int64),
        {key: number for key, number in fingerprints.items() if number != UNSET},
        inherited_sets if latest_sets else {},
        one_frame_each,
        truncated,
    )
