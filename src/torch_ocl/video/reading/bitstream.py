"""The few facts about a packet that only its bytes tell."""

import re
from collections.abc import Iterator

import av

_START_CODE = re.compile(b"\x00\x00\x01")
_LARGEST_UNCODED_MPEG4_PICTURE = 8


class Bitstream:
    def __init__(self, codec: str, extradata: bytes | None) -> None:
        self._codec = codec
        self._extradata = extradata or b""
        # MP4-style headers start with a version, 1, and say how many bytes give each NAL unit's length.
        length_at = {"h264": 4, "hevc": 21}.get(codec)
        self._length_bytes = 0
        if length_at is not None and len(self._extradata) > length_at and self._extradata[0] == 1:
            self._length_bytes = (self._extradata[length_at] & 3) + 1

    @property
    def can_skip_unreferenced(self) -> bool:
        """Whether other pictures stay the same when FFmpeg drops those that it takes to be unreferenced."""
        if self._codec == "hevc":
            # FFmpeg also drops pictures that a higher temporal layer refers to, so there must be only one.
            return self._length_bytes > 0 and (self._extradata[21] >> 3) & 7 == 1
        return self._codec in ("h264", "mpeg1video", "mpeg2video", "mpeg4")

    def is_invisible(self, packet: av.Packet) -> bool:
        """VP8 stores its alternate reference pictures, which are never shown, as packets of their own."""
        return self._codec == "vp8" and not memoryview(packet)[0] & 0x10

    def may_hold_no_picture(self, packet: av.Packet) -> bool:
        """MPEG-4's uncoded pictures give a frame or none, depending on the packet before."""
        return self._codec == "mpeg4" and packet.size <= _LARGEST_UNCODED_MPEG4_PICTURE

    def parameter_sets(self, packet: av.Packet) -> bytes:
        """The H.264 or HEVC parameter sets ahead of the packet's picture, framed as in the packet."""
        if self._codec not in ("h264", "hevc"):
            return b""
        found = []
        for header, unit in self._units(memoryview(packet)):
            if self._codec == "h264":
                is_picture, is_parameters = 1 <= header & 31 <= 5, header & 31 in (7, 8)
            else:
                is_picture, is_parameters = header >> 1 < 32, header >> 1 in (32, 33, 34)
            if is_picture:
                break
            if is_parameters:
                found.append(unit)
        return b"".join(found)

    def _units(self, data: memoryview) -> Iterator[tuple[int, memoryview]]:
        """Each NAL unit's first byte, and the unit with its framing."""
        start = 0
        if self._length_bytes:
            while (body := start + self._length_bytes) < len(data):
                end = body + int.from_bytes(data[start:body], "big")
                yield data[body], data[start:end]
                start = end
            return
        code = _START_CODE.search(data)
        while code and code.end() < len(data):
            following = _START_CODE.search(data, code.end())
            yield data[code.end()], data[code.start() : following.start() if following else len(data)]
            code = following
