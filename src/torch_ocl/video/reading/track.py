"""One video stream of an open file, with the codec that decodes it."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import Any

import av
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from torch_ocl.video.errors import UnsupportedStreamError, VideoError
from torch_ocl.video.reading.bitstream import Bitstream
from torch_ocl.video.reading.source import Source

OpenCodec = Callable[[VideoStream], VideoCodecContext]

# A demuxer sends these once, when they change, so they must outlive a packet that is passed over.
_PERSISTENT_SIDE_DATA = ("new_extradata", "palette")


def fraction(ratio: Any) -> Fraction | None:
    """PyAV 18 gives a Fraction or None, and PyAV 19 an AVRational that is false when unset."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else None


class Track:
    def __init__(
        self,
        source: Source,
        stream_index: int | None,
        reorder_depth: int | None = None,
        open_codec: OpenCodec | None = None,
        strict: bool = False,
    ) -> None:
        """With `strict`, a packet that the codec rejects raises; otherwise it is passed over, as a player would."""
        self.source = source
        self._reorder_depth = reorder_depth
        self._open_codec = open_codec
        self._strict = strict
        self._open(stream_index)

    def _open(self, stream_index: int | None) -> None:
        self.container = self.source.open(trial_decode=self._reorder_depth is None)
        self.stream = self._choose_stream(stream_index)
        stored = self.stream.codec_context
        if self._reorder_depth is not None:
            stored.reorder_depth = self._reorder_depth
        self.time_base = fraction(self.stream.time_base) or Fraction(1, av.time_base)
        self.bitstream = Bitstream(stored.codec.canonical_name, stored.extradata)
        self.codec = self._open_codec(self.stream) if self._open_codec else stored
        self.last_error: str | None = None
        self.demux_failures: list[str] = []
        self._pending_side_data: dict[str, Any] = {}
        self._skipping = False
        self.packets = self._demux()

    def opener(self) -> Callable[..., "Track"]:
        """Makes more tracks of this stream, given `open_codec` and `strict`.

        FFmpeg decodes a whole H.264 keyframe each time it opens a file. Where the header is complete, all that it
        learns is the reorder depth, so that is handed on instead.
        """
        stored = self.stream.codec_context
        has_header = self.container.format.name.startswith(("mov,", "matroska,")) and stored.extradata
        known_depth = stored.reorder_depth if has_header and stored.name == "h264" else None
        return partial(Track, self.source, self.stream.index, known_depth)

    def _choose_stream(self, index: int | None) -> VideoStream:
        name, streams = self.source.name, self.container.streams
        videos = [s for s in streams.video if not s.disposition & av.stream.Disposition.attached_pic]
        if index is None:
            if not videos:
                kinds = sorted({"cover art" if s.type == "video" else s.type for s in streams})
                raise VideoError(f"{name}: no video stream; the file holds {' and '.join(kinds) or 'nothing'}")
            best = streams.best("video")
            index = best.index if best in videos else videos[0].index
        stream = streams[index] if 0 <= index < len(streams) else None
        if not isinstance(stream, VideoStream):
            found = "does not exist" if stream is None else f"is {stream.type}"
            raise VideoError(f"{name}: stream {index} {found}; the video streams are {[s.index for s in videos]}")
        if stream.codec_context is None:
            raise VideoError(f"{name}: this FFmpeg has no decoder for the codec of stream {index}")
        return stream

    def _demux(self) -> Iterator[av.Packet]:
        # Built without a reference to self, so that dropping a track frees its codec at once.
        return _nonempty_packets(self.source, self.container.demux(self.stream), self.demux_failures)

    def reopen(self) -> None:
        """Go back to the very start, with a codec that has seen nothing."""
        index = self.stream.index
        self.close()
        self._open(index)

    def seek(self, offset: int, *, in_bytes: bool = False) -> bool:
        """Ask the demuxer for a keyframe at or before `offset`. It may land elsewhere, so check what comes next."""
        try:
            self.container.seek(offset, stream=self.stream, unsupported_byte_offset=in_bytes)
        except av.FFmpegError:
            return False
        self.codec.flush_buffers()
        self.packets = self._demux()
        return True

    def skip(self, packet: av.Packet) -> None:
        for kind in _PERSISTENT_SIDE_DATA:
            if packet.has_sidedata(kind):  # type: ignore[arg-type]
                self._pending_side_data[kind] = packet.get_sidedata(kind)  # type: ignore[arg-type]

    def decode(self, packet: av.Packet | None, needed: bool = True) -> list[av.VideoFrame]:
        """The frames that this packet releases; None releases the rest. A frame not `needed` may never come."""
        while packet is not None and self._pending_side_data:
            kind, side_data = self._pending_side_data.popitem()
            if not packet.has_sidedata(kind):  # type: ignore[arg-type]
                packet.set_sidedata(side_data)
        skipping = not needed and self.bitstream.can_skip_unreferenced
        if skipping != self._skipping:
            self.codec.skip_frame = "NONREF" if skipping else "DEFAULT"
            self._skipping = skipping
        try:
            return self.codec.decode(packet)
        except av.FFmpegError as error:
            if self._strict:
                # FFmpeg's own words for a profile or size that the hardware lacks tell of damage or permissions.
                stored = self.stream.codec_context
                kind = " ".join(filter(None, (stored.codec.canonical_name, stored.profile)))
                raise UnsupportedStreamError(
                    f"the decoder rejected the stream, which is {kind} at {stored.width}x{stored.height} "
                    f"({error.strerror})"
                ) from error
            self.last_error = error.strerror
            return []

    def close(self) -> None:
        self.packets = iter(())
        self.container.close()


def _nonempty_packets(source: Source, packets: Iterator[av.Packet], failures: list[str]) -> Iterator[av.Packet]:
    """A demuxer that fails at a cut or damaged part just ends, and the reason is added to `failures`."""
    try:
        for packet in packets:
            if packet.size:
                yield packet
            elif packet.dts is None and packet.pos is None:
                return  # PyAV's end marker. Reading on would raise if a new stream has appeared in mid-file.
    except av.FFmpegError as error:
        if source.size is None:  # Over a network, more may well be there.
            raise VideoError(f"{source.name}: reading failed ({error.strerror})") from error
        failures.append(error.strerror or "")
