"""What the core is told of a device's driver, with the unit of its event times."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, NamedTuple

from torch_ocl import targets
from torch_ocl.plan import Capabilities
from torch_ocl.runtime import environment, system
from torch_ocl.runtime.native import core

if TYPE_CHECKING:
    import pyopencl as cl

_APART_SECONDS = 0.03
_TRIES = 4
_CORES_WITH_ONE_TO_SPARE = 4


class _Reading(NamedTuple):
    doubt: int  # how long the host took over it
    host: int
    device: int


def core_traits(handle: cl.Device, hardware: Capabilities, context: cl.Context) -> Any:
    traits = targets.of(hardware).traits(hardware)
    return core.Traits(
        calls_back=traits.calls_back,
        hides_out_of_memory=traits.hides_out_of_memory,
        large_buffer_flags=traits.large_buffer_flags,
        reported_largest_buffer=handle.max_mem_alloc_size,
        tick_nanoseconds=1.0 if traits.counts_nanoseconds else _tick_nanoseconds(context),
    )


def wants_launch_thread(hardware: Capabilities) -> bool:
    pays = targets.of(hardware).traits(hardware).launches_slowly and system.usable_cores() >= _CORES_WITH_ONE_TO_SPARE
    return environment.boolean("PYTORCH_OCL_LAUNCH_THREAD", pays)


def _tick_nanoseconds(context: cl.Context) -> float:
    """Measured against the host's clock."""
    import pyopencl as cl

    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
    first = min(_read_clocks(queue, buffer) for _ in range(_TRIES))
    time.sleep(_APART_SECONDS)
    last = min(_read_clocks(queue, buffer) for _ in range(_TRIES))
    return (last.host - first.host) / (last.device - first.device) if last.device > first.device else 1.0


def _read_clocks(queue: cl.CommandQueue, buffer: cl.Buffer) -> _Reading:
    """The driver stamps a command as it is queued. It is a real one, since a driver need not time its markers."""
    import pyopencl as cl

    before = time.perf_counter_ns()
    event = cl.enqueue_copy(queue, buffer, bytes(4), is_blocking=False)
    after = time.perf_counter_ns()
    event.wait()
    return _Reading(after - before, (before + after) // 2, event.profile.queued)
