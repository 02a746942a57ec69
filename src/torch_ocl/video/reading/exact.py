"""Reading frames by their place in the exact index. No seek is believed until a known packet confirms it."""

from collections import deque
from collections.abc import Iterator
from itertools import chain

import av

from torch_ocl.video.errors import TruncatedVideoError, VideoError
from torch_ocl.video.reading.index import FrameIndex
from torch_ocl.video.reading.packets import UNSET, fingerprint, numbered
from torch_ocl.video.reading.timeline import Decoded
from torch_ocl.video.reading.track import Track

# Some keyframes only start a gradual refresh, and give no frame until it is complete.
_GROUPS_BACK = (0, 1, 4)


class ExactReader:
    def __init__(self, track: Track, index: FrameIndex) -> None:
        self.track = track
        self._index = index
        self._packets = index.packets
        self._wanted: set[int] = set()
        self._last_wanted = -1
        self._end_packet = len(self._packets)
        self._latest: tuple[int, av.VideoFrame] | None = None
        self._begin(packet=0, group=0)

    def _begin(self, packet: int, group: int) -> None:
        self._next_packet = packet
        self._next_index = int(self._index.group_first_index[group])
        self._first_counted_packet = int(self._packets.keyframes[group])
        self._ready: deque[av.VideoFrame] = deque()
        self._drained = False
        self.track.last_error = None

    def _preroll_group(self, group: int) -> int:
        # Counting must see a group's leading pictures, which refer to the group before.
        return max(0, group - 1) if self._index.counted else group

    def continues_to(self, position: int) -> bool:
        if self._latest and self._latest[0] == position:
            return True
        entry = self._packets.keyframes[self._preroll_group(self._index.group_of(position))]
        can_come = not self._drained or bool(self._ready)
        return can_come and self._next_index <= position and entry <= self._next_packet

    def read(self, positions: list[int], may_continue: bool) -> Iterator[Decoded]:
        self._wanted, self._last_wanted = set(positions), positions[-1]
        self._end_packet = len(self._packets)
        if self._index.skippable and not may_continue:  # Draining frees the last frame without decoding those after it.
            self._end_packet = int(self._index.packet_of_index[positions].max()) + 1
        for index in positions:
            if not self._latest or self._latest[0] != index:
                self._latest = index, self._find(index)
            yield Decoded(self._latest[1], float(self._index.boundaries[index]), float(self._index.durations[index]))

    def _find(self, index: int) -> av.VideoFrame:
        if self.continues_to(index) and (frame := self._decode_until(index)):
            return frame
        group = self._index.group_of(index)
        for entry in sorted({max(0, self._preroll_group(group) - back) for back in _GROUPS_BACK}, reverse=True):
            self._seek(entry)
            self._begin(int(self._packets.keyframes[entry]), group)
            if frame := self._decode_until(index):
                return frame
        if self._index.packet_of_index[index] == len(self._packets) - 1:
            raise TruncatedVideoError(f"{self.track.source.name}: frame {index} is incomplete: the file is cut short")
        raise VideoError(
            f"{self.track.source.name}: frame {index} is damaged and does not decode "
            f'({self.track.last_error or "its packet gives no picture"}); seek_mode="decoded" leaves such frames out'
        )

    def _decode_until(self, index: int) -> av.VideoFrame | None:
        while self._next_index <= index:
            if self._ready:
                frame = self._ready.popleft()
                found = self._index_of(frame)
                self._next_index = max(self._next_index, found + 1)
                if found == index:
                    return frame
            elif self._drained:
                break
            else:
                self._feed()
        return None

    def _index_of(self, frame: av.VideoFrame) -> int:
        number = frame.pts
        if number is None or not 0 <= number < len(self._packets):
            return -1
        if not self._index.counted:
            return int(self._index.index_of_packet[number])
        if number < self._first_counted_packet:
            return -1
        group = int(self._packets.keyframes.searchsorted(number, side="right")) - 1
        return max(self._next_index, int(self._index.group_first_index[group]))

    def _feed(self) -> None:
        number = self._next_packet
        if number >= self._end_packet:
            self._drained = True
            self._ready.extend(self.track.decode(None))
            return
        packet = next(self.track.packets, None)
        if packet is None or packet.size != self._packets.size[number]:
            self._next_index = self._index.num_frames  # Nothing follows on from here.
            raise VideoError(f"{self.track.source.name}: packet {number} has changed since the file was opened")
        self._next_packet += 1
        index = self._index.index_of_packet[number]
        # Frames after the last one wanted are kept for the next request.
        needed = not self._index.skippable or index in self._wanted or index > self._last_wanted
        self._ready.extend(self.track.decode(numbered(self._with_parameter_sets(packet, number), number), needed))

    def _with_parameter_sets(self, packet: av.Packet, number: int) -> av.Packet:
        parameter_sets = self._packets.parameter_sets.get(number)
        if not parameter_sets or packet.is_discard:
            return packet
        self.track.skip(packet)
        return av.Packet(parameter_sets + bytes(packet))

    def _seek(self, group: int) -> None:
        """Make the group's keyframe the next packet."""
        keyframes = self._packets.keyframes
        target = int(keyframes[group])
        if self._packets.parameter_sets.get(target) == b"":
            self.track.reopen()  # Only a new codec goes back to the header's parameter sets.
        for number in sorted({int(keyframes[max(0, group - back)]) for back in _GROUPS_BACK}, reverse=True):
            # Containers index by pts, by dts or not at all.
            for column in (self._packets.pts, self._packets.dts, self._packets.position):
                offset, in_bytes = int(column[number]), column is self._packets.position
                if offset != UNSET and self.track.seek(offset, in_bytes=in_bytes) and self._skip_to(None, target):
                    return
        self.track.reopen()
        self._skip_to(0, target)

    def _skip_to(self, number: int | None, target: int) -> bool:
        """Pass over packets up to `target`, from packet `number` or an unknown place. False if already beyond it."""
        for packet in self.track.packets:
            if number is None:
                number = self._packets.fingerprints.get(fingerprint(packet))
            if number == target:
                self.track.packets = chain([packet], self.track.packets)
                return True
            self.track.skip(packet)
            if number is not None:
                if number > target:
                    break
                number += 1
        return False
