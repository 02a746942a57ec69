"""From positions on a timeline to a filled batch, through one interface or the one that it falls back to."""

import os
import threading
from contextlib import closing
from functools import partial

import numpy as np
import torch
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from torch_ocl.video import registry
from torch_ocl.video.errors import UnsupportedStreamError, VideoError
from torch_ocl.video.frames import FrameBatch
from torch_ocl.video.interface import DeviceInterface
from torch_ocl.video.options import OutputOptions
from torch_ocl.video.reading.opening import Survey
from torch_ocl.video.reading.pool import ReaderPool
from torch_ocl.video.reading.source import Source
from torch_ocl.video.reporting import software_decode


class Pipeline:
    def __init__(
        self,
        source: Source,
        survey: Survey,
        options: OutputOptions,
        device: torch.device,
        backend: str,
        decoders: int,
        ffmpeg_threads: int,
    ) -> None:
        self._source = source
        self._open_track = survey.open_track
        self._timeline = survey.timeline
        self._options = options
        self._device = device
        self._decoders = decoders
        self._ffmpeg_threads = ffmpeg_threads
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._closed = False
        self._refused: list[str] = []
        self.fallback_reason: str | None = None
        self._start(backend)
        self.check_fits(1)
        if self.interface.fallback_backend or self.fallback_reason:
            # Settles at once whether the stream is taken.
            self.read(self._timeline.positions_of(np.zeros(1, np.int64)))

    def _start(self, backend: str) -> None:
        interface_type = registry.find_interface(self._device.type, backend)
        self.backend = backend
        try:
            if reason := interface_type.unavailable_reason(self._device):
                raise UnsupportedStreamError(reason)
            self.interface = interface_type(self._device, self._options)
        except UnsupportedStreamError as refusal:
            self._fall_back(interface_type, refusal)
            return
        self._memory_limit = self.interface.memory_limit()
        open_codec = partial(_open_codec, self.interface, self._ffmpeg_threads)
        strict = interface_type.fallback_backend is not None
        open_track = partial(self._open_track, open_codec, strict)
        self._pool = ReaderPool(self._timeline, open_track, self.interface.prepare, self._decoders)

    def _fall_back(self, interface_type: type[DeviceInterface], refusal: Exception) -> None:
        self._refused.append(self.backend)
        if interface_type.fallback_backend is None or interface_type.fallback_backend in self._refused:
            raise VideoError(f"{self._source.name}: back end {self.backend!r} cannot take it: {refusal}") from refusal
        self.fallback_reason = f"{self.backend}: {refusal}"
        self._start(interface_type.fallback_backend)

    @property
    def frame_bytes(self) -> int:
        height, width = self._options.size
        return height * width * 3 * self._options.dtype.itemsize

    def check_fits(self, count: int) -> None:
        if count * self.frame_bytes > self._memory_limit:
            raise self._too_large(count, f"more than the {self._memory_limit / 2**30:,.1f} GiB that fit")

    def _too_large(self, count: int, verdict: str) -> torch.OutOfMemoryError:
        height, width = self._options.size
        return torch.OutOfMemoryError(
            f"{self._source.name}: {count:,} frame{'s' * (count != 1)} of {width}x{height} would take "
            f"{count * self.frame_bytes / 2**30:,.1f} GiB of memory, {verdict} on {self._device}; "
            "ask for fewer frames at a time (iter_batches), or for smaller ones (transforms.Resize)"
        )

    def read(self, positions: np.ndarray) -> FrameBatch:
        """The frames at any positions, repeated or not, as (count, height, width, 3)."""
        self._check_usable()
        self.check_fits(len(positions))
        with self._lock:
            while True:
                try:
                    if self.fallback_reason is None:
                        return self._read(positions)
                    with software_decode(self._source.name, self.fallback_reason, len(positions) * self.frame_bytes):
                        return self._read(positions)
                except (MemoryError, torch.OutOfMemoryError) as error:
                    raise self._too_large(
                        len(positions), "which with the decoded planes is more than is free"
                    ) from error
                except UnsupportedStreamError as refusal:
                    self._pool.close()
                    self._fall_back(type(self.interface), refusal)

    def _check_usable(self) -> None:
        if self._closed:
            raise ValueError(f"{self._source.name}: the decoder is closed")
        if self._process == os.getpid():
            return
        if not self.interface.survives_fork:
            raise _fork_error(self._source.name, self._device)
        self._process, self._lock = os.getpid(), threading.Lock()

    def _read(self, positions: np.ndarray) -> FrameBatch:
        batch = self.interface.allocate(len(positions))
        slots: dict[int, list[int]] = {}
        for slot, position in enumerate(positions.tolist()):
            slots.setdefault(position, []).append(slot)
        times = np.empty((2, len(positions)))
        if slots:
            with closing(self._pool.read(np.array(sorted(slots)))) as frames:
                for position, surface, pts_seconds, duration_seconds in frames:
                    first, *repeats = slots[position]
                    self.interface.convert(surface, batch[first])
                    for slot in repeats:
                        batch[slot].copy_(batch[first])
                    times[:, slots[position]] = [[pts_seconds], [duration_seconds]]
        return FrameBatch(batch, torch.from_numpy(times[0]), torch.from_numpy(times[1]))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._pool.close()
            self._source.close()


def usable_device(name: str, device: torch.device) -> torch.device:
    """The device with its index filled in; or the error that the first frame would have met."""
    registry.require_backends(device)
    if getattr(getattr(torch, device.type, None), "_is_in_bad_fork", bool)():
        raise _fork_error(name, device)
    return torch.empty(0, device=device).device


def _fork_error(name: str, device: torch.device) -> RuntimeError:
    return RuntimeError(
        f"{name}: a decoder on {device} cannot run in a forked process, such as a DataLoader worker. Decode with "
        'device="cpu" in the workers and move each batch, or use num_workers=0 (the decoder has threads of its own), '
        'or start workers with multiprocessing_context="spawn" and make the decoder inside them.'
    )


def _open_codec(interface: DeviceInterface, threads: int, stream: VideoStream) -> VideoCodecContext:
    stream.codec_context.thread_count = threads
    stream.codec_context.thread_type = "AUTO"
    return interface.open_codec(stream)
