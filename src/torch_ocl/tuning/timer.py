"""Builds and times plans."""

import math
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import torch

from torch_ocl.plan import Capabilities, Plan
from torch_ocl.runtime import programs
from torch_ocl.runtime.devices import Device
from torch_ocl.runtime.parameters import Packer
from torch_ocl.runtime.templates import ProgramSpec

BATCH_MS = 0.4  # runs are timed in batches about this long, which hides the cost of starting one
MOST_RUNS, BATCHES, ENOUGH_MS = 20, 3, 200
ABANDON_RATIO = 1.5  # a candidate this much slower than its rival gets no further runs

_built: set[tuple[int, ProgramSpec]] = set()


def build_together(device: Device, capabilities: Capabilities, plans: Iterable[Plan]) -> None:
    """Drivers build without the GIL. A failure shows again when its plan is compiled."""
    specs = {}
    for launch in (launch for plan in plans for launch in plan.launches):
        with suppress(Exception):
            packer = Packer.pack(launch, "Find")
            specs[ProgramSpec(launch.kernel, tuple(packer.parameters), launch.local, packer.is_wide, capabilities)] = 0
    missing = [spec for spec in specs if (device.index, spec) not in _built]
    if len(missing) > 1:
        pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1), "torch-ocl build")
        try:
            for future in [pool.submit(programs.kernel_handle, device, spec) for spec in missing]:
                future.exception()
        finally:
            pool.shutdown(cancel_futures=True)
    _built.update((device.index, spec) for spec in missing)


def milliseconds(run: Callable[[], object], index: int, rival_ms: float = math.inf) -> float:
    """The time of one run, which must have run before."""
    best = _batch(run, index, 1)
    runs = max(1, min(MOST_RUNS, int(BATCH_MS / best)))
    for batch in range(BATCHES):
        is_settled = batch > 0 or runs == 1  # a short run on its own is mostly the cost of starting
        if is_settled and (best > ABANDON_RATIO * rival_ms * (2 - min(batch, 1)) or best * (batch + 1) > ENOUGH_MS):
            break
        best = min(best, _batch(run, index, runs))
    return float(f"{best:.4g}")


def _batch(run: Callable[[], object], index: int, runs: int) -> float:
    stream = torch.accelerator.current_stream(index)
    start, end = (torch.Event(stream.device, enable_timing=True) for _ in range(2))
    began = time.perf_counter()
    start.record(stream)
    for _ in range(runs):
        run()
    end.record(stream)
    end.synchronize()
    on_host, on_device = 1e3 * (time.perf_counter() - began), start.elapsed_time(end)
    return (on_device if 0 < on_device < on_host else on_host) / runs  # a driver need not time its markers
