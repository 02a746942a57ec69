"""Times a device's arithmetic and memory, in about half a second.

It has its own queue and buffers, so the user's streams, memory statistics and profiles see nothing of it. It uses the
host's clock, since not every driver's event times are right.
"""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from torch_ocl.plan import Capabilities

if TYPE_CHECKING:
    import pyopencl as cl

SOURCE = Path(__file__).with_suffix(".cl")
SECONDS = 0.2  # for each of the two rates; up to three times this on a busy device
RUN_SECONDS = 0.004  # long enough to hide a launch, and short enough to fit between another program's turns
MOST_BYTES = 256 << 20  # more than any GPU's caches hold
_FEWEST_RUNS = 8
_CHAINS, _STEPS = 8, 512


class Rates(NamedTuple):
    flops: float  # in fp32
    bandwidth: float  # bytes read and written in a second


class MeasurementError(RuntimeError):
    """The device did not do the work that was timed."""


def measure(context: cl.Context, device: Capabilities) -> Rates:
    import pyopencl as cl

    warnings.filterwarnings("ignore", "Non-empty compiler output", cl.CompilerWarning)
    width = 1 if device.is_gpu else device.vector_width
    vector = f"float{width}" if width > 1 else "float"
    options = ["-cl-std=CL1.2", "-w", f"-DVECTOR={vector}", f"-DCHAINS={_CHAINS}", f"-DSTEPS={_STEPS}"]
    try:
        program = cl.Program(context, SOURCE.read_text(encoding="utf-8"))
        program.build(options, cache_dir=False)  # type: ignore[arg-type]  # False: no PyOpenCL cache
        queue = cl.CommandQueue(context)
        return Rates(width * _flops(queue, program, device), _bandwidth(queue, program, device))
    except cl.Error as error:
        raise MeasurementError(str(error)) from None


def _flops(queue: cl.CommandQueue, program: cl.Program, device: Capabilities) -> float:
    """In one lane of the vectors."""
    import pyopencl as cl

    out, kernel = _zeros(queue, 1024 * 64), cl.Kernel(program, "multiply_add")
    kernel.set_args(out, np.float32(1))

    def run(items: int) -> None:
        cl.enqueue_nd_range_kernel(queue, kernel, (items,), (device.group_size,)).wait()

    def check() -> None:
        _expect(queue, out, np.float32(sum(range(_STEPS, _STEPS + _CHAINS))))

    return 2 * _CHAINS * _STEPS * best_rate(run, check, 1024)


def _bandwidth(queue: cl.CommandQueue, program: cl.Program, device: Capabilities) -> float:
    import pyopencl as cl

    size = 1 << min(MOST_BYTES, device.memory // 16, device.largest_buffer).bit_length() - 1
    size = max(size, 16 * device.group_size)
    data, kernel = _zeros(queue, size), cl.Kernel(program, "increment")
    kernel.set_args(data)
    passes = 0

    def run(byte_count: int) -> None:
        nonlocal passes
        for _ in range(max(byte_count // size, 1)):
            cl.enqueue_nd_range_kernel(queue, kernel, (min(byte_count, size) // 16,), (device.group_size,))
            passes += 1
        queue.finish()

    return 2 * best_rate(run, lambda: _expect(queue, data, np.uint32(passes)), 1 << 20)


def best_rate(run: Callable[[int], None], check: Callable[[], None], amount: int) -> float:
    """Doubles the amount of work until a run is long enough. Other work can only slow a run, so the best counts."""
    run(amount)  # a driver may compile now
    check()  # or the amount would grow without end on a driver that runs nothing
    began, seconds = time.perf_counter(), []
    while True:
        start = time.perf_counter()
        run(amount)
        end = time.perf_counter()
        seconds.append(end - start)
        if end - began > (SECONDS if len(seconds) >= _FEWEST_RUNS else 3 * SECONDS):
            check()
            return amount / min(seconds)
        if end - start < RUN_SECONDS:
            amount, seconds = 2 * amount, []  # a smaller amount may have fitted in a cache


def _zeros(queue: cl.CommandQueue, size: int) -> cl.Buffer:
    import pyopencl as cl

    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)
    cl.enqueue_fill_buffer(queue, buffer, bytes(4), 0, size)
    return buffer


def _expect(queue: cl.CommandQueue, buffer: cl.Buffer, value: np.generic) -> None:
    import pyopencl as cl

    first = np.empty(1, value.dtype)
    cl.enqueue_copy(queue, first, buffer)
    if first[0] != value:
        raise MeasurementError(f"a kernel gave {first[0]} in place of {value}")
