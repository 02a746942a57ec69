"""Clips of consecutive or evenly spaced frames, as a `FrameBatch` of shape (clips, frames, ...).

A clip starts in [`sampling_range_start`, `sampling_range_end`). Left to itself the range ends where the last whole
clip starts. `policy` fills a clip that runs past the video's end: "repeat_last" repeats its last frame, "wrap"
starts the clip again, and "error" raises.
"""

import math
from typing import Literal

import torch

from torch_ocl.video.decoder import VideoDecoder
from torch_ocl.video.frames import FrameBatch

__all__ = [
    "clips_at_random_indices",
    "clips_at_random_timestamps",
    "clips_at_regular_indices",
    "clips_at_regular_timestamps",
]

Policy = Literal["repeat_last", "wrap", "error"]


def clips_at_random_indices(
    decoder: VideoDecoder,
    *,
    num_clips: int = 1,
    num_frames_per_clip: int = 1,
    num_indices_between_frames: int = 1,
    sampling_range_start: int = 0,
    sampling_range_end: int | None = None,
    policy: Policy = "repeat_last",
) -> FrameBatch:
    """Clips that start at indices drawn from torch's generator."""
    _check_clips(decoder, num_clips, num_frames_per_clip, policy)
    offsets = _index_offsets(num_frames_per_clip, num_indices_between_frames)
    start, end = _index_range(decoder, sampling_range_start, sampling_range_end, int(offsets[-1]))
    return _clips_at_indices(decoder, torch.randint(start, end, (num_clips,), device="cpu"), offsets, policy)


def clips_at_regular_indices(
    decoder: VideoDecoder,
    *,
    num_clips: int = 1,
    num_frames_per_clip: int = 1,
    num_indices_between_frames: int = 1,
    sampling_range_start: int = 0,
    sampling_range_end: int | None = None,
    policy: Policy = "repeat_last",
) -> FrameBatch:
    """Clips that start at evenly spaced indices, the range's first and last among them."""
    _check_clips(decoder, num_clips, num_frames_per_clip, policy)
    offsets = _index_offsets(num_frames_per_clip, num_indices_between_frames)
    start, end = _index_range(decoder, sampling_range_start, sampling_range_end, int(offsets[-1]))
    starts = torch.linspace(start, end - 1, num_clips, dtype=torch.int64, device="cpu")
    return _clips_at_indices(decoder, starts, offsets, policy)


def clips_at_random_timestamps(
    decoder: VideoDecoder,
    *,
    num_clips: int = 1,
    num_frames_per_clip: int = 1,
    seconds_between_frames: float | None = None,
    sampling_range_start: float | None = None,
    sampling_range_end: float | None = None,
    policy: Policy = "repeat_last",
) -> FrameBatch:
    """Clips that start at times drawn from torch's generator. Frames are one average frame apart by default."""
    _check_clips(decoder, num_clips, num_frames_per_clip, policy)
    offsets = _time_offsets(decoder, num_frames_per_clip, seconds_between_frames)
    start, end = _time_range(decoder, sampling_range_start, sampling_range_end, float(offsets[-1]))
    starts = start + (end - start) * torch.rand(num_clips, dtype=torch.float64, device="cpu")
    return _clips_at_times(decoder, starts, offsets, policy)


def clips_at_regular_timestamps(
    decoder: VideoDecoder,
    *,
    seconds_between_clip_starts: float,
    num_frames_per_clip: int = 1,
    seconds_between_frames: float | None = None,
    sampling_range_start: float | None = None,
    sampling_range_end: float | None = None,
    policy: Policy = "repeat_last",
) -> FrameBatch:
    """Clips that start every `seconds_between_clip_starts`. Frames are one average frame apart by default."""
    _check_positive(seconds_between_clip_starts=seconds_between_clip_starts)
    _check_clips(decoder, 1, num_frames_per_clip, policy)
    offsets = _time_offsets(decoder, num_frames_per_clip, seconds_between_frames)
    start, end = _time_range(decoder, sampling_range_start, sampling_range_end, float(offsets[-1]))
    # Rounding must not add a clip at the range's end, which is excluded.
    num_clips = max(1, math.ceil((end - start) / seconds_between_clip_starts - 1e-9))
    decoder.check_batch_fits(num_clips * num_frames_per_clip)
    starts = start + seconds_between_clip_starts * torch.arange(num_clips, dtype=torch.float64, device="cpu")
    return _clips_at_times(decoder, starts, offsets, policy)


def _check_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be positive, not {value}")


def _check_clips(decoder: VideoDecoder, num_clips: int, num_frames_per_clip: int, policy: Policy) -> None:
    _check_positive(num_clips=num_clips, num_frames_per_clip=num_frames_per_clip)
    if policy not in ("repeat_last", "wrap", "error"):
        raise ValueError(f"policy must be 'repeat_last', 'wrap' or 'error', not {policy!r}")
    decoder.check_batch_fits(num_clips * num_frames_per_clip)


def _index_offsets(count: int, spacing: int) -> torch.Tensor:
    _check_positive(num_indices_between_frames=spacing)
    return spacing * torch.arange(count, device="cpu")


def _time_offsets(decoder: VideoDecoder, count: int, spacing: float | None) -> torch.Tensor:
    spacing = 1 / decoder.metadata.average_fps if spacing is None else spacing
    _check_positive(seconds_between_frames=spacing)
    return spacing * torch.arange(count, dtype=torch.float64, device="cpu")


def _index_range(decoder: VideoDecoder, start: int, end: int | None, span: int) -> tuple[int, int]:
    length = len(decoder)
    start = start + length if start < 0 else start
    if end is None:
        end = max(length - span, 1)
    end = min(end + length if end < 0 else end, length)
    if not 0 <= start < end:
        raise ValueError(f"{decoder.name}: no clip can start in the sampling range [{start}, {end}) of {length} frames")
    return start, end


def _time_range(decoder: VideoDecoder, start: float | None, end: float | None, span: float) -> tuple[float, float]:
    first, last = decoder.metadata.begin_stream_seconds, decoder.metadata.end_stream_seconds
    start = first if start is None else start
    end = last - span if end is None else min(end, last)
    if not first <= start < end:
        raise ValueError(
            f"{decoder.name}: no clip can start in the sampling range [{start:g}, {end:g}) s; "
            f"the video plays from {first:g} s to {last:g} s"
        )
    return start, end


def _clips_at_indices(decoder: VideoDecoder, starts: torch.Tensor, offsets: torch.Tensor, policy: Policy) -> FrameBatch:
    indices = _apply_policy(decoder, starts[:, None] + offsets, len(decoder), policy)
    return _as_clips(decoder.get_frames_at(indices.flatten()), indices.shape)


def _clips_at_times(decoder: VideoDecoder, starts: torch.Tensor, offsets: torch.Tensor, policy: Policy) -> FrameBatch:
    seconds = _apply_policy(decoder, starts[:, None] + offsets, decoder.metadata.end_stream_seconds, policy)
    return _as_clips(decoder.get_frames_played_at(seconds.flatten()), seconds.shape)


def _apply_policy(decoder: VideoDecoder, points: torch.Tensor, end: float, policy: Policy) -> torch.Tensor:
    """Replace the points of each clip (a row) that lie at or past `end`."""
    inside = (points < end).sum(dim=1, keepdim=True)
    if policy == "error" and (inside < points.shape[1]).any():
        raise ValueError(f"{decoder.name}: a clip runs past the video's end; lower sampling_range_end or change policy")
    column = torch.arange(points.shape[1], device="cpu")
    return points.gather(1, column % inside if policy == "wrap" else torch.minimum(column, inside - 1))


def _as_clips(frames: FrameBatch, shape: torch.Size) -> FrameBatch:
    return FrameBatch(
        frames.data.unflatten(0, shape), frames.pts_seconds.view(shape), frames.duration_seconds.view(shape)
    )
