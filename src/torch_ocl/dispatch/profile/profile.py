"""The PROFILE key: collects the events of the kernels that a call launches."""

import functools
import time
from typing import Any

from torch_ocl.dispatch.call import Call
from torch_ocl.dispatch.keys import Key, exclude
from torch_ocl.dispatch.profile import profiles
from torch_ocl.runtime.devices import kernel_spec
from torch_ocl.runtime.native import core


def route(call: Call) -> Any:
    import pyopencl as cl

    op, own_event = call.op, functools.partial(cl.Event.from_int_ptr, retain=False)

    def run(values: list[Any]) -> Any:
        with exclude(Key.PROFILE):
            core.begin_trace()
            start = time.perf_counter()
            try:
                return op.call(values)
            finally:
                traced = core.end_trace() or ()
                launches = [(kernel_spec(kernel), own_event(event)) for kernel, event in traced]
                profiles.record(op.name, values, start, launches)

    return call.handled_by(run)
