"""`VideoDecoder`: torchcodec's interface over a timeline and a pipeline."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, Literal, Self

import numpy as np
import torch

from torch_ocl.video import arguments
from torch_ocl.video.errors import TruncatedVideoError, TruncatedVideoWarning
from torch_ocl.video.frames import CpuFallbackStatus, Frame, FrameBatch
from torch_ocl.video.metadata import describe, orientation_of
from torch_ocl.video.pipeline import Pipeline, usable_device
from torch_ocl.video.reading.probing import probe
from torch_ocl.video.reading.source import Source
from torch_ocl.video.reading.timeline import TIME_SLACK_SECONDS
from torch_ocl.video.reading.track import Track
from torch_ocl.video.surface import bits_per_sample
from torch_ocl.video.transforms import output_options


class VideoDecoder:
    """Frames of one video stream as RGB tensors, by index or by time.

    Args:
        source: a path, an HTTP(S) URL, bytes, a uint8 tensor, or a binary file object with `read` and `seek`.
        stream_index: counted over all streams; None picks FFmpeg's best video stream.
        dimension_order: "NCHW" or "NHWC". Memory is channels-last either way.
        num_ffmpeg_threads: threads inside each software decoder; 0 leaves it to FFmpeg.
        device: where frames go; None is torch's default device.
        seek_mode: "exact" scans the packets at opening; "approximate" trusts the header's rate instead; "decoded"
            decodes the whole stream at opening and leaves out the frames that fail.
        transforms: `Resize`, `CenterCrop`, `RandomCrop` and `Normalize`, ours or torchvision's, applied in order.
        output_dtype: uint8; float32 in 0..1; or "auto", float32 for more than 8 bits. None is uint8 unless a
            transform normalises.
        custom_frame_mappings: ffprobe's JSON of each frame's pts, duration and key_frame, in place of the scan.
        backend: the interface's name; None picks the best one available for the device.
        num_decoders: how many groups of pictures may decode side by side. None shares out torch's thread count,
            which is 1 in a DataLoader worker.
    """

    def __init__(
        self,
        source: Any,
        *,
        stream_index: int | None = None,
        dimension_order: Literal["NCHW", "NHWC"] = "NCHW",
        num_ffmpeg_threads: int = 1,
        device: torch.device | str | None = None,
        seek_mode: Literal["exact", "approximate", "decoded"] = "exact",
        transforms: Sequence[Any] | None = None,
        output_dtype: torch.dtype | Literal["auto"] | None = None,
        custom_frame_mappings: Any = None,
        backend: str | None = None,
        num_decoders: int | None = None,
    ) -> None:
        arguments.check_choice("dimension_order", dimension_order, ("NCHW", "NHWC"))
        arguments.check_choice("seek_mode", seek_mode, ("exact", "approximate", "decoded"))
        arguments.check_choice("output_dtype", output_dtype, (torch.uint8, torch.float32, "auto", None))
        num_ffmpeg_threads = arguments.at_least("num_ffmpeg_threads", num_ffmpeg_threads, 0)
        if num_decoders is not None:
            num_decoders = arguments.at_least("num_decoders", num_decoders, 1)
        if stream_index is not None:
            stream_index = arguments.whole_number("stream_index", stream_index)
        if custom_frame_mappings is not None and seek_mode != "exact":
            raise ValueError("custom_frame_mappings replaces the scan, so leave seek_mode unset")
        self._channels_first = dimension_order == "NCHW"

        opened = Source(source)
        self.name = opened.name
        self.device = usable_device(self.name, torch.get_default_device() if device is None else torch.device(device))
        with closing(Track(opened, stream_index)) as track:
            info = probe(track, seek_mode, custom_frame_mappings)
            orientation = orientation_of(info.first_frame)
            self.metadata = describe(track, info, orientation)
        self.stream_index = self.metadata.stream_index
        self._timeline = info.timeline

        options = output_options(
            transforms or (),
            (self.metadata.height, self.metadata.width),
            orientation,
            dtype=output_dtype if isinstance(output_dtype, torch.dtype) else None,
            over_8_bits=output_dtype == "auto" and bits_per_sample(info.first_frame) > 8,
        )
        self._pipeline = Pipeline(opened, info, options, self.device, backend, num_decoders, num_ffmpeg_threads)
        if self._timeline.truncated:
            message = f"{self.name}: the file is cut short; only its first {len(self)} frames can be read"
            warnings.warn(message, TruncatedVideoWarning, stacklevel=2)

    @property
    def backend(self) -> str:
        """The name of the interface now in use."""
        return self._pipeline.backend

    @property
    def route(self) -> str:
        """One line on how frames reach the device."""
        return self._pipeline.interface.describe()

    @property
    def cpu_fallback(self) -> CpuFallbackStatus:
        return CpuFallbackStatus(self._pipeline.fallback_reason)

    def __len__(self) -> int:
        return self._timeline.num_frames

    def __getitem__(self, key: int | slice) -> torch.Tensor:
        if isinstance(key, slice):
            return self._frames_in(range(len(self))[key]).data
        return self.get_frame_at(key).data

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (batch.data[0] for batch in self.iter_batches(1))

    def get_frame_at(self, index: int) -> Frame:
        index = arguments.whole_number("a frame's index", index)
        self._check_index(index)
        return _only_frame(self._read(self._timeline.positions_of(np.array([index % len(self)]))))

    def get_frames_at(self, indices: Sequence[int] | torch.Tensor) -> FrameBatch:
        """Frames in the order asked for. Negative indices count from the end, and repeats are decoded once."""
        array = arguments.frame_indices(indices)
        if len(array):
            self._check_index(int(array.min()))
            self._check_index(int(array.max()))
        return self._read(self._timeline.positions_of(array.astype(np.int64) % len(self)))

    def get_frames_in_range(self, start: int, stop: int, step: int = 1) -> FrameBatch:
        """Frames of [start, stop), which is trimmed to the video as a slice is."""
        step = 1 if step is None else arguments.at_least("step", step, 1)
        if self._timeline.truncated and stop is not None and stop > len(self):
            self._check_index(stop - 1)
        return self._frames_in(range(len(self))[start:stop:step])

    def get_frame_played_at(self, seconds: float) -> Frame:
        return _only_frame(self.get_frames_played_at([seconds]))

    def get_frames_played_at(self, seconds: Sequence[float] | torch.Tensor) -> FrameBatch:
        """The frame on show at each time."""
        times = arguments.real_numbers("seconds", seconds)
        begin, end = self._timeline.begin_seconds, self._timeline.end_seconds
        outside = times[~((begin - TIME_SLACK_SECONDS <= times) & (times < end))]
        if len(outside):
            raise self._no_such_frame(f"no frame plays at {outside[0]:g} s", past_the_end=outside[0] >= end)
        return self._read(self._timeline.positions_at(times))

    def get_frames_played_in_range(
        self, start_seconds: float, stop_seconds: float, fps: float | None = None
    ) -> FrameBatch:
        """Frames on show during [start, stop). With `fps`, they are repeated or dropped to play at that rate."""
        start_seconds, stop_seconds = arguments.real_numbers("seconds", [start_seconds, stop_seconds]).tolist()
        begin, end = self._timeline.begin_seconds, self._timeline.end_seconds
        if not begin - TIME_SLACK_SECONDS <= start_seconds <= stop_seconds <= end + TIME_SLACK_SECONDS:
            problem = f"[{start_seconds:g}, {stop_seconds:g}) s is not a range within the video"
            raise self._no_such_frame(problem, past_the_end=stop_seconds > end, error_type=ValueError)
        if fps is None:
            empty = start_seconds == stop_seconds
            return self._frames_in(range(0) if empty else self._timeline.indices_between(start_seconds, stop_seconds))
        (fps,) = arguments.real_numbers("fps", [fps]).tolist()
        if not 0 < fps < math.inf:
            raise ValueError(f"fps must be positive, not {fps}")
        count = math.floor((stop_seconds - start_seconds) * fps + 0.5)
        self.check_batch_fits(count)
        times = start_seconds + np.arange(count) / fps
        data = self._read(self._timeline.positions_at(times)).data
        return FrameBatch(data, torch.from_numpy(times), torch.from_numpy(np.full(count, 1 / fps)))

    def get_all_frames(self, fps: float | None = None) -> FrameBatch:
        return self.get_frames_played_in_range(self._timeline.begin_seconds, self._timeline.end_seconds, fps)

    def iter_batches(
        self, batch_size: int, start: int = 0, stop: int | None = None, step: int = 1
    ) -> Iterator[FrameBatch]:
        """`decoder[start:stop:step]` in batches. Up to 512 MiB of frames are decoded ahead, side by side."""
        batch_size = arguments.at_least("batch_size", batch_size, 1)
        positions = self._timeline.positions_of(np.arange(*slice(start, stop, step).indices(len(self))))
        return (self._ordered(batch) for batch in self._pipeline.stream(positions, batch_size))

    def check_batch_fits(self, count: int) -> None:
        """Raise `torch.OutOfMemoryError` if `count` frames could never fit on the device."""
        self._pipeline.check_fits(count)

    def close(self) -> None:
        """Release the file and the codecs now, rather than when the decoder is collected."""
        self._pipeline.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        """A second name for the same file and codecs."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __reduce__(self) -> Any:
        raise TypeError(f"{self.name}: a VideoDecoder cannot be pickled or deep-copied; make one in each process")

    def _frames_in(self, indices: range) -> FrameBatch:
        return self._read(self._timeline.positions_of(np.arange(indices.start, indices.stop, indices.step)))

    def _read(self, positions: np.ndarray) -> FrameBatch:
        return self._ordered(self._pipeline.read(positions))

    def _ordered(self, batch: FrameBatch) -> FrameBatch:
        if self._channels_first:
            batch.data = batch.data.permute(0, 3, 1, 2)
        return batch

    def _check_index(self, index: int) -> None:
        if not -len(self) <= index < len(self):
            raise self._no_such_frame(f"frame {index} is out of range", past_the_end=index > 0)

    def _no_such_frame(self, problem: str, past_the_end: bool, error_type: type[Exception] = IndexError) -> Exception:
        timeline = self._timeline
        extent = f"{len(self)} frames, from {timeline.begin_seconds:g} s to {timeline.end_seconds:g} s"
        if past_the_end and timeline.truncated:
            return TruncatedVideoError(f"{self.name}: {problem}: the file is cut short after {extent}")
        return error_type(f"{self.name}: {problem}: it has {extent}")


def _only_frame(batch: FrameBatch) -> Frame:
    return Frame(batch.data[0], float(batch.pts_seconds), float(batch.duration_seconds))
