"""A stream's readers, and how a request is shared among them."""

import math
import os
import threading
from collections.abc import Callable, Generator
from typing import Any

import av
import numpy as np

from torch_ocl.video.reading.parallel import Prepared, Run, decode_in_parallel
from torch_ocl.video.reading.timeline import Reader, Timeline

_RUNS_PER_READER = 4

# Closing a codec joins its threads, which a forked child does not have; so inherited readers are never freed.
_inherited_readers: list[Reader] = []


def readers_worth_opening(frames: int, opening_cost: int, most: int) -> int:
    """Readers open one after another and decode together, and this many take least time for both."""
    return max(1, min(most, round(math.sqrt(frames / opening_cost)))) if opening_cost else most


def _groups(positions: np.ndarray, group_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each group's positions end, and the frames decoded to reach its last."""
    ends = np.append(np.flatnonzero(np.diff(group_starts)) + 1, len(positions))
    return ends, positions[ends - 1] - group_starts[ends - 1] + 1


def split_into_runs(
    positions: np.ndarray, group_starts: np.ndarray, readers: int, requests: float = 1
) -> list[list[int]]:
    """Cut ascending positions, between groups only, into runs of similar cost.

    Many `requests` are served one after another, so their runs stay in order. Otherwise the first stays first, for
    the reader that stopped just before it, and the rest go longest first, so that all readers finish together.
    """
    if readers == 1 or group_starts[0] == group_starts[-1]:
        return [positions.tolist()]
    ends, costs = _groups(positions, group_starts)
    share = costs.sum() / (requests * readers * _RUNS_PER_READER)
    runs, start, cost = [], 0, 0
    for end, group_cost in zip(ends.tolist(), costs.tolist(), strict=True):
        cost += group_cost
        if cost >= share or end == len(positions):
            runs.append((cost, positions[start:end].tolist()))
            start, cost = end, 0
    if requests <= 1:
        runs[1:] = sorted(runs[1:], key=lambda run: -run[0])
    return [run for _, run in runs]


class ReaderPool:
    """Readers of one stream, opened as they are needed. A request uses up to `size` at once."""

    def __init__(
        self,
        timeline: Timeline,
        open_reader: Callable[[], Reader],
        prepare: Callable[[av.VideoFrame], Any],
        size: int,
        opening_cost: int,
    ) -> None:
        self._timeline = timeline
        self._open_reader = open_reader
        self._prepare = prepare
        self._size = size
        self._opening_cost = opening_cost
        self._decoded = 0  # frames, by all requests so far
        self._idle: list[Reader] = []
        self._lock = threading.Lock()
        self._process = os.getpid()

    def read(self, positions: np.ndarray, window: int, horizon: Callable[[], int]) -> Generator[Prepared, None, None]:
        """The frames at ascending, distinct positions, in the order in which they become ready.

        None beyond `horizon()` is decoded. It should keep about `window` frames ahead of the earliest one missing.
        """
        self._reset_after_fork()
        group_starts = self._timeline.group_starts(positions)
        self._decoded += int(_groups(positions, group_starts)[1].sum())
        readers = readers_worth_opening(self._decoded, self._opening_cost, self._size)
        runs = split_into_runs(positions, group_starts, readers, len(positions) / window)
        if len(runs) == 1:
            return self._read_run(runs[0], is_last=True)
        last = int(positions[-1])
        return decode_in_parallel([Run(run, self._read_run(run, run[-1] == last)) for run in runs], readers, horizon)

    def _read_run(self, run: list[int], is_last: bool) -> Generator[Prepared, None, None]:
        reader = self._take(run[0])
        for position, (frame, pts, duration) in zip(run, reader.read(run, may_continue=is_last), strict=True):
            yield Prepared(position, self._prepare(frame), pts, duration)
        # A reader that failed or was interrupted is in no known state, and is not put back.
        with self._lock:
            self._idle.append(reader)

    def _take(self, position: int) -> Reader:
        with self._lock:
            if self._idle:
                reader = next((r for r in reversed(self._idle) if r.continues_to(position)), self._idle[0])
                self._idle.remove(reader)
                return reader
        return self._open_reader()

    def _reset_after_fork(self) -> None:
        if self._process != os.getpid():
            _inherited_readers.extend(self._idle)
            self._idle, self._lock, self._process = [], threading.Lock(), os.getpid()

    def close(self) -> None:
        self._reset_after_fork()
        with self._lock:
            while self._idle:
                self._idle.pop().track.close()

    def __del__(self) -> None:
        self._reset_after_fork()
