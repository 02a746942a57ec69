"""Makes every fallback visible: a warning, a log line and a row in each open report."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from torch_ocl.dispatch import text
from torch_ocl.dispatch.fallback.causes import MEANINGS, Cause, Kind
from torch_ocl.dispatch.locations import user_location
from torch_ocl.runtime import environment, settings

DEBUG_VARIABLE = "PYTORCH_DEBUG_OCL_FALLBACK"
ENABLE_VARIABLE = "PYTORCH_ENABLE_OCL_FALLBACK"

_lock = threading.Lock()
_open_reports: list["Report"] = []
_warned: set[tuple[str, Kind]] = set()


class FallbackWarning(UserWarning):
    """An op ran on the CPU."""


@dataclass
class Row:
    op: str
    kind: Kind
    reason: str
    calls: int = 0
    seconds: float = 0.0  # copies included, waiting for earlier ops not
    bytes: int = 0  # to the host and back
    locations: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # seconds by source line

    @property
    def location(self) -> str:
        """The source line that lost the most time."""
        return max(self.locations, key=self.locations.__getitem__)


class Report:
    def __init__(self) -> None:
        self.on_record: Callable[[Row], None] | None = None  # told of each fallback, once its row counts it
        self._rows: dict[tuple[str, Cause], Row] = {}

    @property
    def rows(self) -> list[Row]:
        """The most time lost first."""
        with _lock:
            copies = [replace(row, locations=dict(row.locations)) for row in self._rows.values()]
        return sorted(copies, key=lambda row: -row.seconds)

    def __str__(self) -> str:
        rows = self.rows
        if not rows:
            return "No op fell back to the CPU."
        calls, seconds = sum(row.calls for row in rows), sum(row.seconds for row in rows)
        table = text.table(
            f"{calls:,} call(s) fell back to the CPU and took {text.milliseconds(seconds)} ms:",
            ["op", "kind", ">calls", ">ms", ">bytes", "line", "reason"],
            (
                (r.op, r.kind, f"{r.calls:,}", text.milliseconds(r.seconds), f"{r.bytes:,}", r.location, r.reason)
                for r in rows
            ),
        )
        kinds = {row.kind for row in rows}
        return table + "\n" + "; ".join(f"{kind}: {meaning}" for kind, meaning in MEANINGS.items() if kind in kinds)


@contextmanager
def report() -> Iterator[Report]:
    """Collects the fallbacks of every thread during the block."""
    opened = Report()
    with _lock:
        _open_reports.append(opened)
    try:
        yield opened
    finally:
        with _lock:
            _open_reports.remove(opened)


def announce(op: str, cause: Cause, shapes: str = "") -> None:
    """Call before a fallback changes anything. Raises if it is not allowed, and otherwise warns and logs."""
    why = f"{cause.kind} fallback, as {MEANINGS[cause.kind]}: {cause.reason}"
    if settings.current().forbid_fallback:
        raise NotImplementedError(f"{op}({shapes}) needs the CPU, which fallback.forbid() rules out ({why})")
    if cause.kind == "implicit" and not environment.boolean(ENABLE_VARIABLE, default=True):
        raise NotImplementedError(f"{op}({shapes}) needs the CPU, but {ENABLE_VARIABLE} is off ({why})")
    if environment.boolean(DEBUG_VARIABLE):
        environment.log.warning("%s(%s) runs on the CPU at %s (%s)", op, shapes, user_location(), why)
    if (op, cause.kind) not in _warned:
        where = user_location()
        during = f" in {where.node}" if where.node else ""
        message = f"{op} runs on the CPU{during} ({why}). `torch-ocl run` ranks fallbacks by the time they cost."
        warnings.warn_explicit(message, FallbackWarning, where.file, where.line, where.module)
        _warned.add((op, cause.kind))  # only now, so that a warning turned into an error is raised every time


def record(op: str, cause: Cause, seconds: float, bytes_moved: int) -> None:
    """Call after a fallback that `announce` allowed."""
    if not _open_reports:
        return
    location = str(user_location())
    with _lock:
        rows = [(opened, opened._rows.setdefault((op, cause), Row(op, *cause))) for opened in _open_reports]
        for _, row in rows:
            row.calls += 1
            row.seconds += seconds
            row.bytes += bytes_moved
            row.locations[location] += seconds
    for opened, row in rows:
        if opened.on_record:
            opened.on_record(row)
