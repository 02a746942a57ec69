"""`torch-ocl devices --check`. The checks run in a child process, so that a crash or a hang names its family."""

import json
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from torch_ocl.cli import UsageError, output
from torch_ocl.cli.self_test.families import FAMILIES

WORKER = [sys.executable, "-m", f"{__name__}.worker"]
MARK = "outcome: "  # a driver may print to the same stream
TIMEOUT_SECONDS = 180.0


@dataclass
class Outcome:
    family: str
    result: str  # ok, wrong, error, crashed or hung
    seconds: float
    detail: str = ""
    error: float | None = None
    allowed: float | None = None


def check_device(index: int, families: Sequence[str]) -> list[Outcome]:
    """With no families named, it checks them all."""
    if unknown := [name for name in families if name not in FAMILIES]:
        raise UsageError(f"there is no family {unknown[0]!r}; the choices are {', '.join(FAMILIES)}")
    wanted = list(dict.fromkeys(families or FAMILIES))
    return list(output.progress(_outcomes(index, wanted), f"Checking ocl:{index}", len(wanted)))


def _outcomes(index: int, families: list[str]) -> Iterator[Outcome]:
    remaining = list(families)
    while remaining:
        for outcome in _from_one_worker(index, list(remaining)):
            remaining.remove(outcome.family)
            yield outcome


def _from_one_worker(index: int, families: list[str]) -> Iterator[Outcome]:
    """Ends early, with that family's outcome, if the worker dies or hangs."""
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [*WORKER, str(index), *families]
        worker = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, errors="replace")
        threading.Thread(target=_forward, args=(worker.stdout, lines), daemon=True).start()
        try:
            for family in families:
                start = time.perf_counter()
                try:
                    line = lines.get(timeout=TIMEOUT_SECONDS)
                except queue.Empty:
                    yield Outcome(family, "hung", TIMEOUT_SECONDS, f"no answer in {TIMEOUT_SECONDS:.0f} s")
                    return
                if line is None:
                    status = worker.wait()
                    log.seek(0)
                    detail = f"the process ended with status {status}\n{log.read()[-1500:]}".strip()
                    yield Outcome(family, "crashed", time.perf_counter() - start, detail)
                    return
                yield Outcome(**json.loads(line))
        finally:
            worker.kill()
            worker.wait()


def _forward(stream: IO[str], lines: queue.SimpleQueue[str | None]) -> None:
    with stream:
        for line in stream:
            if MARK in line:
                lines.put(line.partition(MARK)[2])
    lines.put(None)
