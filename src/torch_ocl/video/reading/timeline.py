"""What the decoder needs to know about where frames are, whichever way it was found out."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import av
import numpy as np

from torch_ocl.video.reading.track import Track

TIME_SLACK_SECONDS = 1e-9
"""A time that rounding left just short of a frame's start still means that frame."""


class Decoded(NamedTuple):
    frame: av.VideoFrame
    pts_seconds: float
    duration_seconds: float


class Reader(Protocol):
    """Decodes on one thread, and remembers where it stopped."""

    track: Track

    def continues_to(self, position: int) -> bool:
        """Whether decoding on reaches `position` no later than seeking would."""

    def read(self, positions: list[int], may_continue: bool) -> Iterator[Decoded]:
        """The frame at each of the ascending positions. `may_continue`: the next request may start where this ends."""


class Timeline(Protocol):
    """Maps indices and times to positions: whole numbers that grow with time, and that its readers can find."""

    num_frames: int
    begin_seconds: float
    end_seconds: float
    scanned: bool
    truncated: bool

    def positions_of(self, indices: np.ndarray) -> np.ndarray: ...

    def positions_at(self, seconds: np.ndarray) -> np.ndarray: ...

    def indices_between(self, start_seconds: float, stop_seconds: float) -> range:
        """The frames on show at some time in [start, stop)."""

    def group_starts(self, positions: np.ndarray) -> np.ndarray:
        """For each position, the position from which decoding must run to reach it."""
