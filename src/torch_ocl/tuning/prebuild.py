"""Builds many programs at once in other processes, which leave them in the disk cache.

Threads would not do: NVIDIA's driver builds one program at a time in each process.
"""

import multiprocessing
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait

from torch_ocl.plan import Capabilities, Plan
from torch_ocl.runtime import devices, programs
from torch_ocl.runtime.environment import log
from torch_ocl.runtime.parameters import Packer
from torch_ocl.runtime.templates import ProgramSpec

MOST_WORKERS, FEWEST_WORKERS = 14, 3  # each takes seconds to start, and device memory for its context


def prebuild(plans: Iterable[Plan], seconds: float | None = None) -> None:
    """For the current device. A failure shows when its plan is compiled."""
    workers, device = min(MOST_WORKERS, (os.cpu_count() or 1) - 1), devices.device()
    if workers < FEWEST_WORKERS:
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        wait([pool.submit(_build, device.index, spec) for spec in programs_of(plans, device.capabilities)], seconds)
    except BrokenExecutor as error:
        log.warning("programs will be built one at a time: %s", error)
    finally:
        pool.shutdown(cancel_futures=True)


def programs_of(plans: Iterable[Plan], capabilities: Capabilities) -> Iterator[ProgramSpec]:
    """Each one once."""
    seen = set()
    for launch in (launch for plan in plans for launch in plan.launches):
        spec = ProgramSpec.of(launch, Packer.pack(launch, "Find"), capabilities)
        if spec not in seen:
            seen.add(spec)
            yield spec


def _build(index: int, spec: ProgramSpec) -> None:
    programs.kernel_handle(devices.device(index), spec)
