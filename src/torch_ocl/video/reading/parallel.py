"""Decodes several runs of frames at once.

No thread ever waits for the consumer. A run that is too far ahead is paused, and the consumer resumes it; so an
iterator that is left half-way holds up neither other requests nor the interpreter's exit.
"""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

_WAITING_FRAMES_PER_THREAD = 4


class Prepared(NamedTuple):
    position: int
    surface: Any
    pts_seconds: float
    duration_seconds: float


@dataclass
class Run:
    positions: list[int]
    frames: Iterator[Prepared]
    taken: int = 0


def decode_in_parallel(runs: list[Run], threads: int, horizon: Callable[[], int]) -> Generator[Prepared, None, None]:
    """Every run's frames as they become ready. Runs start in the order given, `threads` at a time."""
    scheduler = _Scheduler(runs, threads)
    try:
        for _ in range(sum(len(run.positions) for run in runs)):
            yield scheduler.next_frame(horizon())
    finally:
        scheduler.stop()


class _Scheduler:
    def __init__(self, runs: list[Run], threads: int) -> None:
        self._paused = runs[:threads]
        self._unstarted = deque(runs[threads:])
        self._free_slots = threads * _WAITING_FRAMES_PER_THREAD
        self._horizon = 0
        self._stopped = False
        self._lock = threading.Lock()
        self._results: queue.SimpleQueue[Prepared | BaseException] = queue.SimpleQueue()
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix="torch_ocl.video")

    def next_frame(self, horizon: int) -> Prepared:
        with self._lock:
            self._horizon = horizon
            resumed = [run for run in self._paused if self._may_proceed(run)]
            self._paused = [run for run in self._paused if not self._may_proceed(run)]
        for run in resumed:
            self._executor.submit(self._work, run)
        result = self._results.get()
        if isinstance(result, BaseException):
            raise result
        with self._lock:
            self._free_slots += 1
        return result

    def stop(self) -> None:
        self._stopped = True
        self._executor.shutdown(cancel_futures=True)

    def _may_proceed(self, run: Run) -> bool:
        return not self._stopped and self._free_slots > 0 and run.positions[run.taken] <= self._horizon

    def _work(self, run: Run) -> None:
        try:
            while self._reserve(run):
                frame = next(run.frames)
                run.taken += 1
                finished = run.taken == len(run.positions)
                if finished:
                    next(run.frames, None)  # Hands its reader back.
                self._results.put(frame)
                if finished:
                    with self._lock:
                        if not self._unstarted:
                            return
                        run = self._unstarted.popleft()
        except BaseException as error:
            self._results.put(error)

    def _reserve(self, run: Run) -> bool:
        """Reserve a slot for the run's next frame, or pause it."""
        with self._lock:
            if not self._may_proceed(run):
                self._paused.append(run)
                return False
            self._free_slots -= 1
            return True
