"""Tells a user at a terminal that kernels are being built.

The line stands below the cursor, and only during a build, when the program that waits for it prints nothing. So it
leaves a half-written line or another progress bar as it is, which rich's own displays would erase.
"""

import logging
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from torch_ocl.runtime.environment import log
from torch_ocl.runtime.native import core

QUIET_SECONDS = 2.0  # of building, before anything is shown
PAUSE_SECONDS = 5.0  # without a build, after which a run of them has ended

_SAVE, _RESTORE, _UP, _DOWN = "\x1b7", "\x1b8", "\x1b[A", "\x1b[B"
_DOWN_OR_SCROLL, _INSERT_LINE, _DELETE_LINE = "\x1bD", "\x1b[L", "\x1b[M"

clock = time.monotonic


class BuildProgress:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._builder = threading.Lock()  # held by the one thread whose build counts
        self._built, self._seconds, self._last_end = 0, 0.0, clock()
        self._began: float | None = None
        self._shown_on: TextIO | None = None

    @contextmanager
    def building(self) -> Iterator[None]:
        if not (_has_audience() and self._builder.acquire(blocking=False)):
            yield
            return
        began = self._began = clock()
        if began - self._last_end > PAUSE_SECONDS:
            self._built, self._seconds = 0, 0.0
        timer = threading.Timer(QUIET_SECONDS - self._seconds, self._show)
        try:
            self._show() if self._seconds >= QUIET_SECONDS else timer.start()
            yield
        finally:
            timer.cancel()
            with self._lock:
                self._began, self._last_end = None, clock()
                self._built, self._seconds = self._built + 1, self._seconds + self._last_end - began
                self._builder.release()
                self._clear()

    def _show(self) -> None:
        from rich.console import Console

        with self._lock, suppress(OSError, ValueError):  # the terminal may have gone
            if self._began is None or self._shown_on:
                return
            console = Console(file=sys.stderr)
            if console.is_dumb_terminal or console.legacy_windows:
                return
            seconds = self._seconds + clock() - self._began
            text = f"torch-ocl: building kernels, which later runs reuse: {self._built} done in {seconds:.0f} s"
            self._shown_on = sys.stderr
            line = f"{_DOWN}{_INSERT_LINE}\r{text[: console.width - 1]}"
            print(_DOWN_OR_SCROLL, _UP, _SAVE, line, _RESTORE, sep="", end="", file=sys.stderr, flush=True)

    def _clear(self) -> None:
        stream, self._shown_on = self._shown_on, None
        if stream:
            with suppress(OSError, ValueError):
                print(_SAVE, _DOWN, _DELETE_LINE, _RESTORE, sep="", end="", file=stream, flush=True)


def _has_audience() -> bool:
    """A stream that has been replaced may be another display's, or may be copied to a log."""
    stream = sys.stderr
    if stream is None or stream.closed or not stream.isatty() or stream is not sys.__stderr__:
        return False
    if log.isEnabledFor(logging.INFO):  # it may log during a build
        return False
    return not (multiprocessing.parent_process() or core.is_forked() or os.environ.get("LOCAL_RANK", "0") != "0")


building = BuildProgress().building
