"""The PROFILE key: collects the events of the kernels that a call launches."""

import functools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch_ocl.dispatch.call import Call
from torch_ocl.dispatch.keys import Key, exclude
from torch_ocl.dispatch.profile import profiles
from torch_ocl.runtime.devices import kernel_spec
from torch_ocl.runtime.native import core

_last_call = threading.local()


def route(call: Call) -> Any:
    op = call.op

    def run(values: list[Any]) -> Any:
        with traced(op.name, values):
            return op.call(values)

    return call.handled_by(run)


@contextmanager
def traced(name: str, values: list[Any]) -> Iterator[None]:
    """Records the block's launches as one call."""
    entered = time.perf_counter()
    seconds_before = entered - getattr(_last_call, "end", entered)
    import pyopencl as cl

    own_event = functools.partial(cl.Event.from_int_ptr, retain=False)
    with exclude(Key.PROFILE):
        core.begin_trace()
        start = time.perf_counter()
        try:
            yield
        finally:
            launches = [(kernel_spec(kernel), own_event(event)) for kernel, event in core.end_trace() or ()]
            profiles.record(name, values, start, launches, seconds_before)
    _last_call.end = time.perf_counter()
