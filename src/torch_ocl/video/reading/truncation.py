"""Signs that a file is cut short."""

import math

import av
import numpy as np

from torch_ocl.video.reading.track import Track

DURATION_SLACK_SECONDS = 0.25
_MATROSKA_SEGMENT_ID = bytes.fromhex("18538067")
_ASF_FILE_PROPERTIES_ID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_TRANSPORT_PACKET_BYTES = (188, 192, 204)


def lacks_bytes(track: Track) -> bool:
    """Whether the file's size alone shows a cut, which may have taken nothing but sound or a trailing index."""
    return ends_inside_a_transport_packet(track) or _index_points_past_the_end(track) or _smaller_than_stated(track)


def ends_inside_a_transport_packet(track: Track) -> bool:
    """MPEG-TS gives no length, for the file or for a picture, so this is the only sign of a cut."""
    size = track.source.size
    return track.container.format.name == "mpegts" and all(size and size % unit for unit in _TRANSPORT_PACKET_BYTES)


def header_promises_more(track: Track, pts: np.ndarray, duration: np.ndarray) -> bool:
    """Whether pictures may be missing after these, which are all that the file has."""
    if _index_points_past_the_end(track):
        return True
    if not len(pts):
        return False
    end = float(int((pts + duration).max()) * track.time_base)
    if track.container.format.name == "avi":  # Its header counts ticks, whether or not each has a picture.
        return end < float(track.stream.frames * track.time_base) - DURATION_SLACK_SECONDS
    # If only the trailing index is lost, the pictures still last as long as the file should.
    end += float(int(duration.max()) * track.time_base) / 2
    return _smaller_than_stated(track) and end < (track.container.duration or math.inf) / av.time_base


def _index_points_past_the_end(track: Track) -> bool:
    entries = track.stream.index_entries
    if not track.source.size or not len(entries):
        return False
    last = entries[len(entries) - 1]
    return last.pos + last.size > track.source.size


def _smaller_than_stated(track: Track) -> bool:
    readers = {"matroska,webm": _matroska_size, "asf": _asf_size, "flv": _flv_size, "avi": _riff_size}
    stated_size = readers.get(track.container.format.name)
    return bool(stated_size and track.source.size and stated_size(track.source.head) > track.source.size)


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


def _asf_size(head: bytes) -> int:
    properties = head.partition(_ASF_FILE_PROPERTIES_ID)[2]
    is_broadcast = int.from_bytes(properties[72:76], "little") & 1  # Its size field then means nothing.
    return 0 if is_broadcast else int.from_bytes(properties[24:32], "little")


def _flv_size(head: bytes) -> float:
    number = head.partition(b"\0\x08filesize\0")[2][:8]
    return float(np.frombuffer(number.ljust(8, b"\0"), ">f8")[0])


def _riff_size(head: bytes) -> int:
    return 8 + int.from_bytes(head[4:8], "little")
