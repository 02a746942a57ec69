"""Puts a hardware decoder's refusal into the fallback report."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from torch_ocl.dispatch.fallback import reports
from torch_ocl.dispatch.fallback.causes import Cause

OP = "video::decode"


@contextmanager
def software_decode(name: str, reason: str, bytes_made: int) -> Iterator[None]:
    """Warns, or raises under `fallback.forbid()`, and records the block's time."""
    cause = Cause("explicit", reason)
    reports.announce(OP, cause, name)
    start = time.perf_counter()
    yield
    reports.record(OP, cause, time.perf_counter() - start, bytes_made)
