"""Makes the driver stall or fail on demand."""

import ctypes
import threading
from contextlib import contextmanager

import torch

from torch_ocl.runtime import devices, system
from torch_ocl.runtime.native import core

ALLOCATION_FAILURE, OUT_OF_RESOURCES = -4, -5

_POINTER, _UNSIGNED, _SIZE = ctypes.c_void_p, ctypes.c_uint, ctypes.c_size_t
_EVENTS = (_UNSIGNED, _POINTER, _POINTER)
_PROTOTYPES = {
    "clEnqueueNDRangeKernel": ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, _POINTER, _UNSIGNED, *[_POINTER] * 3, *_EVENTS),
    "clEnqueueWriteBuffer": ctypes.CFUNCTYPE(
        ctypes.c_int, _POINTER, _POINTER, _UNSIGNED, _SIZE, _SIZE, _POINTER, *_EVENTS
    ),
    "clGetEventInfo": ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, _UNSIGNED, _SIZE, _POINTER, _POINTER),
    "clEnqueueBarrierWithWaitList": ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, *_EVENTS),
    "clReleaseMemObject": ctypes.CFUNCTYPE(ctypes.c_int, _POINTER),
}


@contextmanager
def stalled(stream=None):
    """Holds back what is queued on a stream until the block ends, or until the function that it gives is called."""
    torch.ocl.init()
    import pyopencl as cl

    queue = cl.CommandQueue.from_int_ptr((stream or torch.ocl.current_stream()).native_handle)
    gate, opening = cl.UserEvent(queue.context), threading.Lock()

    def release():
        if opening.acquire(blocking=False):
            gate.set_status(cl.command_execution_status.COMPLETE)

    cl.enqueue_barrier(queue, wait_for=[gate])
    against_hanging = threading.Timer(60, release)
    against_hanging.start()
    try:
        yield release
    finally:
        release()
        against_hanging.cancel()


@contextmanager
def intercepted(name, replacement):
    """The core calls `replacement(real, *arguments)` in place of an OpenCL function."""
    torch.ocl.synchronize()
    loader = system.opencl_loader()
    real = ctypes.cast(loader[name], _PROTOTYPES[name])
    fake = _PROTOTYPES[name](lambda *arguments: replacement(real, *arguments))
    core.bind_entry_points(lambda entry: ctypes.cast(fake if entry == name else loader[entry], _POINTER).value)
    try:
        yield
    finally:
        devices._bind_entry_points()


def refusing(name, status, times):
    answers = iter([status] * times)
    return intercepted(name, lambda real, *arguments: next(answers, None) or real(*arguments))


def commands_ending_with(status):
    """Each command that completes seems to have failed."""

    def query(real, event, what, size, answer, written):
        error = real(event, what, size, answer, written)
        reported = ctypes.c_int.from_address(answer)
        reported.value = reported.value or status
        return error

    return intercepted("clGetEventInfo", query)
