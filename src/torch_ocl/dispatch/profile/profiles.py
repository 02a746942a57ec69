"""The device time of each op and kernel, from the driver's own timestamps."""

from __future__ import annotations

import json
import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from torch_ocl.dispatch import text
from torch_ocl.dispatch.keys import Key, include
from torch_ocl.runtime.environment import log
from torch_ocl.runtime.native import core

if TYPE_CHECKING:
    import pyopencl as cl

    from torch_ocl.runtime.templates import ProgramSpec

_CALLS_PENDING = 4096  # beyond these, the oldest is waited for, which gives its events back to the driver
_ROWS_SHOWN = 25


@dataclass(frozen=True, slots=True)
class KernelRun:
    program: ProgramSpec
    start: float  # on the clock of time.perf_counter()
    seconds: float


@dataclass(slots=True)
class OpCall:
    """One call of an op. The ops that it is decomposed into count as part of it."""

    op: str
    shapes: str
    device: int
    thread: int
    start: float
    host_seconds: float  # planning, building, enqueuing and any fallback
    kernels: list[KernelRun] = field(default_factory=list)
    seconds_before: float = 0.0  # since the profiler was done with its thread's last call


@dataclass
class Row:
    name: str  # an op, or a kernel's template
    detail: str = ""  # an op's input shapes, or a kernel's constants
    calls: int = 0
    launches: int = 0
    seconds: float = 0.0  # on the device
    host_seconds: float = 0.0


class Profile:
    def __init__(self) -> None:
        self._calls: list[OpCall] = []

    @property
    def calls(self) -> list[OpCall]:
        """Every call so far. Reading it waits for their kernels."""
        _read_timestamps(leave=0)
        return self._calls

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for call in self.calls for kernel in call.kernels)

    def by_op(self, shapes: bool = False) -> list[Row]:
        """The most device time first. `shapes` gives each set of input shapes its own row."""
        return _ranked((call.op, call.shapes if shapes else "", call.kernels, call.host_seconds) for call in self.calls)

    def by_kernel(self, constants: bool = False) -> list[Row]:
        """The most device time first. `constants` gives each program made from a template its own row."""
        runs = (run for call in self.calls for run in call.kernels)
        return _ranked((run.program.kernel.name, _constants(run) if constants else "", [run], 0.0) for run in runs)

    def table(self, shapes: bool = False, limit: int | None = _ROWS_SHOWN) -> str:
        total, ops, kernels = self.seconds, self.by_op(shapes), self.by_kernel()
        if not ops:
            return "No op ran on the device."

        def times(row: Row) -> tuple[str, str]:
            return text.milliseconds(row.seconds), f"{row.seconds / (total or 1):.1%}"

        def shown(rows: list[Row]) -> str:
            return f" (the first {limit} of {len(rows)})" if limit is not None and len(rows) > limit else ""

        by_op = text.table(
            f"Kernels ran for {text.milliseconds(total)} ms. By op{shown(ops)}:",
            ["op", ">device ms", ">share", ">calls", ">launches", ">host ms"],
            (
                (f"{row.name} {row.detail}", *times(row), row.calls, row.launches, text.milliseconds(row.host_seconds))
                for row in ops[:limit]
            ),
        )
        by_kernel = text.table(
            f"By kernel{shown(kernels)}:",
            ["kernel", ">device ms", ">share", ">launches"],
            ((row.name, *times(row), row.launches) for row in kernels[:limit]),
        )
        return f"{by_op}\n\n{by_kernel}" if kernels else by_op

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a timeline of ops and kernels for Perfetto or chrome://tracing."""
        calls = self.calls
        origin = min((call.start for call in calls), default=0.0)

        def span(name: str, track: tuple[int, int], start: float, seconds: float, **details: str) -> dict[str, Any]:
            times = {"ts": (start - origin) * 1e6, "dur": seconds * 1e6}
            return {"ph": "X", "name": name, "pid": track[0], "tid": track[1], **times, "args": details}

        tracks = {0: "host"} | {call.device + 1: f"ocl:{call.device}" for call in calls}
        events = [{"ph": "M", "name": "process_name", "pid": pid, "args": {"name": tracks[pid]}} for pid in tracks]
        for call in calls:
            events.append(span(call.op, (0, call.thread), call.start, call.host_seconds, shapes=call.shapes))
            for run in call.kernels:
                details = {"op": call.op, "shapes": call.shapes, "constants": _constants(run)}
                events.append(span(run.program.kernel.name, (call.device + 1, 0), run.start, run.seconds, **details))
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


_lock = threading.RLock()
_open_profiles: list[Profile] = []
_clock_leads: dict[int, float] = {}  # how far the host's clock is ahead of each device's
_pending: deque[tuple[OpCall, list[tuple[ProgramSpec, cl.Event]]]] = deque()


@contextmanager
def profile() -> Iterator[Profile]:
    """Times the kernels of this thread's ops, and of any backward pass that it starts, without waiting for them."""
    opened = Profile()
    with _lock:
        _clock_leads.clear()  # the clocks drift apart
        _open_profiles.append(opened)
    try:
        with include(Key.PROFILE):
            yield opened
    finally:
        with _lock:
            _open_profiles.remove(opened)


def record(
    op: str, values: list[Any], start: float, launches: list[tuple[ProgramSpec, cl.Event]], seconds_before: float
) -> None:
    """Adds a call that has just returned to each open profile. With none open, it is logged."""
    seconds, device = time.perf_counter() - start, torch.accelerator.current_device_index()
    call = OpCall(
        op, text.describe_tensors(values), device, threading.get_native_id(), start, seconds, [], seconds_before
    )
    with _lock:
        _pending.append((call, launches))
        for opened in _open_profiles:
            opened._calls.append(call)
        is_kept = bool(_open_profiles)
    _read_timestamps(leave=_CALLS_PENDING if is_kept else 0)
    if not is_kept:
        log.info("%s(%s) took %s ms", op, call.shapes, text.milliseconds(sum(run.seconds for run in call.kernels)))


def _read_timestamps(leave: int) -> None:
    with _lock:
        while len(_pending) > leave:
            call, launches = _pending.popleft()
            for _, event in launches:
                event.wait()
            tick = core.tick_nanoseconds(call.device) * 1e-9
            if launches:
                # The device has its own clock. An op queues its last kernel just before it returns.
                lead = call.start + call.host_seconds - launches[-1][1].profile.queued * tick
                lead = _clock_leads.setdefault(call.device, lead)
            for program, event in launches:
                start, end = event.profile.start, event.profile.end
                call.kernels.append(KernelRun(program, start * tick + lead, (end - start) * tick))


def _ranked(parts: Iterable[tuple[str, str, list[KernelRun], float]]) -> list[Row]:
    rows: dict[tuple[str, str], Row] = {}
    for name, detail, runs, host_seconds in parts:
        row = rows.setdefault((name, detail), Row(name, detail))
        row.calls += 1
        row.launches += len(runs)
        row.seconds += sum(run.seconds for run in runs)
        row.host_seconds += host_seconds
    return sorted(rows.values(), key=lambda row: (-row.seconds, -row.host_seconds))


def _constants(run: KernelRun) -> str:
    return ", ".join(f"{name}={value}" for name, value in run.program.kernel.constants)
