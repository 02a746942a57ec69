"""Decoding separate groups of pictures side by side."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import av
import numpy as np

from torch_ocl.video.reading.timeline import Reader, Timeline
from torch_ocl.video.reading.track import Track

_RUNS_PER_READER = 4
_WAITING_FRAMES_PER_READER = 2

# Closing a codec joins its threads, which a forked child does not have; so inherited readers are never freed.
_inherited_readers: list[Reader] = []


class Prepared(NamedTuple):
    position: int
    surface: Any
    pts_seconds: float
    duration_seconds: float


def split_into_runs(positions: np.ndarray, group_starts: np.ndarray, readers: int) -> list[list[int]]:
    """Cut ascending positions, between groups only, into runs of similar cost.

    The first run stays first, for the reader that stopped just before it. The rest are longest first, so that all
    readers finish together.
    """
    if readers == 1 or group_starts[0] == group_starts[-1]:
        return [positions.tolist()]
    ends = np.append(np.flatnonzero(np.diff(group_starts)) + 1, len(positions))
    costs = positions[ends - 1] - group_starts[ends - 1] + 1
    share = costs.sum() / (readers * _RUNS_PER_READER)
    runs, start, cost = [], 0, 0
    for end, group_cost in zip(ends.tolist(), costs.tolist(), strict=True):
        cost += group_cost
        if cost >= share or end == len(positions):
            runs.append((cost, positions[start:end].tolist()))
            start, cost = end, 0
    return [run for _, run in runs[:1] + sorted(runs[1:], key=lambda run: -run[0])]


class ReaderPool:
    """Up to `size` readers of one stream, opened as they are needed. It serves one request at a time."""

    def __init__(
        self, timeline: Timeline, open_track: Callable[[], Track], prepare: Callable[[av.VideoFrame], Any], size: int
    ) -> None:
        self._timeline = timeline
        self._open_track = open_track
        self._prepare = prepare
        self.size = size
        self._idle: list[Reader] = []
        self._lock = threading.Lock()
        self._process = os.getpid()

    def read(self, positions: np.ndarray) -> Generator[Prepared, None, None]:
        """The frames at ascending, distinct positions, in the order in which they become ready."""
        self._disown_inherited()
        runs = split_into_runs(positions, self._timeline.group_starts(positions), self.size)
        if len(runs) == 1:
            yield from self._read_run(runs[0])
        else:
            yield from self._read_side_by_side(runs)

    def _read_run(self, run: list[int]) -> Iterator[Prepared]:
        reader = self._take(run[0])
        for position, (frame, pts, duration) in zip(run, reader.read(run), strict=True):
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
        return self._timeline.reader(self._open_track())

    def _read_side_by_side(self, runs: list[list[int]]) -> Iterator[Prepared]:
        results: queue.SimpleQueue[Prepared | BaseException | None] = queue.SimpleQueue()
        room = threading.Semaphore(self.size * _WAITING_FRAMES_PER_READER)
        abandoned = threading.Event()

        def work(run: list[int]) -> None:
            try:
                for prepared in self._read_run(run):
                    room.acquire()
                    if abandoned.is_set():
                        return
                    results.put(prepared)
                results.put(None)
            except BaseException as error:
                results.put(error)

        executor = ThreadPoolExecutor(self.size, thread_name_prefix="torch_ocl.video")
        try:
            for run in runs:
                executor.submit(work, run)
            for _ in runs:
                while (result := results.get()) is not None:
                    if isinstance(result, BaseException):
                        raise result
                    room.release()
                    yield result
        finally:
            abandoned.set()
            room.release(len(runs))
            executor.shutdown(cancel_futures=True)

    def _disown_inherited(self) -> None:
        if self._process != os.getpid():
            _inherited_readers.extend(self._idle)
            self._idle, self._lock, self._process = [], threading.Lock(), os.getpid()

    def close(self) -> None:
        self._disown_inherited()
        while self._idle:
            self._idle.pop().track.close()

    def __del__(self) -> None:
        self._disown_inherited()
