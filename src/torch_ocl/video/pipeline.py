"""From positions on a timeline to a filled batch, through one interface or the one that it falls back to."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

import numpy as np
import torch
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from torch_ocl.video import registry
from torch_ocl.video.batching import fill_batches
from torch_ocl.video.errors import TruncatedVideoError, UnsupportedStreamError, VideoError
from torch_ocl.video.frames import FrameBatch
from torch_ocl.video.interface import DeviceInterface
from torch_ocl.video.options import OutputOptions
from torch_ocl.video.reading.pool import ReaderPool
from torch_ocl.video.reading.probing import StreamInfo
from torch_ocl.video.reading.source import Source
from torch_ocl.video.reporting import software_decode

_READ_AHEAD_BYTES = 2**29


class Pipeline:
    def __init__(
        self,
        source: Source,
        info: StreamInfo,
        options: OutputOptions,
        device: torch.device,
        backend: str | None,
        decoders: int | None,
        ffmpeg_threads: int,
    ) -> None:
        self._source = source
        self._open_reader = info.open_reader
        self._timeline = info.timeline
        self._options = options
        self._device = device
        self._decoders = decoders
        self._ffmpeg_threads = ffmpeg_threads
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._closed = False
        self._refused: list[str] = []
        self.fallback_reason: str | None = None
        if backend is None:
            self._start_best()
        else:
            self._start(backend)
        self.check_fits(1)
        if self.interface.fallback_backend or self.fallback_reason:
            # Settles at once whether the stream is taken.
            self.interface.expect_first(info.first_frame)
            self.read(self._timeline.positions_of(np.zeros(1, np.int64)))

    def _start_best(self) -> None:
        """Nobody asked for any one back end, so a broken one must not stand in the others' way."""
        while True:
            backend = registry.choose_backend(self._device, self._refused)
            try:
                self._start(backend)
                return
            except Exception as error:
                self._refused.append(backend)
                warnings.warn(f"video back end {backend!r} failed to start: {error!r}", RuntimeWarning, stacklevel=4)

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
        open_reader = partial(self._open_reader, open_codec, strict)
        decoders = self._decoders or min(_decoders_for_threads(self._ffmpeg_threads), interface_type.most_decoders)
        opening_cost = 0 if self._decoders else interface_type.opening_cost
        self._pool = ReaderPool(self._timeline, open_reader, self.interface.prepare, decoders, opening_cost)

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

    def _too_large(self, count: int, reason: str) -> torch.OutOfMemoryError:
        height, width = self._options.size
        return torch.OutOfMemoryError(
            f"{self._source.name}: {count:,} frame{'s' * (count != 1)} of {width}x{height} would take "
            f"{count * self.frame_bytes / 2**30:,.1f} GiB of memory, {reason} on {self._device}; "
            "ask for fewer frames at a time (iter_batches), or for smaller ones (transforms.Resize)"
        )

    def read(self, positions: np.ndarray) -> FrameBatch:
        """The frames at any positions, repeated or not, as (count, height, width, 3)."""
        self.check_fits(len(positions))
        while True:
            interface = self.interface
            try:
                with self._exclusive(len(positions)):
                    (batch,) = fill_batches(self.interface, self._pool, positions, len(positions), len(positions))
                    return batch
            except (MemoryError, torch.OutOfMemoryError) as error:
                raise self._too_large(len(positions), "which with the decoded planes is more than is free") from error
            except (UnsupportedStreamError, VideoError) as refusal:
                if not _another_may_succeed(interface, refusal):
                    raise
                with self._lock:
                    if self.interface is interface:  # Or another thread has fallen back meanwhile.
                        self._pool.close()
                        self._fall_back(type(interface), refusal)

    def stream(self, positions: np.ndarray, batch_size: int) -> Iterator[FrameBatch]:
        """Batches of the frames at `positions`, decoded ahead of the caller if those ascend."""
        self.check_fits(min(batch_size, len(positions)))
        ahead = min(_READ_AHEAD_BYTES, self._memory_limit // 4) // self.frame_bytes
        reading_ahead = ascending = bool((np.diff(positions) >= 0).all())
        done = 0
        while done < len(positions):
            interface = self.interface
            if reading_ahead:
                batches = fill_batches(interface, self._pool, positions[done:], batch_size, max(ahead, batch_size))
                # Trouble may lie far ahead. Going on batch by batch meets it in its turn, and deals with it.
                with (
                    closing(batches),
                    suppress(UnsupportedStreamError, VideoError, MemoryError, torch.OutOfMemoryError),
                ):
                    while done < len(positions):
                        with self._exclusive(min(batch_size, len(positions) - done)):
                            batch = next(batches)
                        done += len(batch)
                        yield batch
                    next(batches, None)
                    return
            yield self.read(positions[done : done + batch_size])
            done += batch_size
            reading_ahead = ascending and self.interface is not interface

    @contextmanager
    def _exclusive(self, count: int) -> Iterator[None]:
        """Sole use of the interface for `count` frames, reported if that is a fallback."""
        self._check_usable()
        with self._lock:
            if self.fallback_reason is None:
                yield
            else:
                with software_decode(self._source.name, self.fallback_reason, count * self.frame_bytes):
                    yield

    def _check_usable(self) -> None:
        if self._closed:
            raise ValueError(f"{self._source.name}: the decoder is closed")
        if self._process == os.getpid():
            return
        if not self.interface.survives_fork:
            raise _fork_error(self._source.name, self._device)
        self._process, self._lock = os.getpid(), threading.Lock()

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


def _another_may_succeed(interface: DeviceInterface, error: Exception) -> bool:
    """A hardware decoder may lose a frame without a word, which looks like damage."""
    if isinstance(error, UnsupportedStreamError):
        return True
    return interface.fallback_backend is not None and not isinstance(error, TruncatedVideoError)


def _decoders_for_threads(ffmpeg_threads: int) -> int:
    if ffmpeg_threads == 0:  # FFmpeg takes every CPU already.
        return 1
    return max(1, torch.get_num_threads() // ffmpeg_threads)


def _open_codec(interface: DeviceInterface, threads: int, stream: VideoStream) -> VideoCodecContext:
    stream.codec_context.thread_count = threads
    stream.codec_context.thread_type = "AUTO"
    return interface.open_codec(stream)
