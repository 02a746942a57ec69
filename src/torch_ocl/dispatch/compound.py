"""The COMPOUND key: an op written in other ops, by us or by PyTorch."""

import threading
from typing import Any

from torch_ocl.dispatch.call import Call, Handler, describe_entry, look_up
from torch_ocl.dispatch.fallback import fallback
from torch_ocl.dispatch.fallback.causes import READS_HOST_MEMORY
from torch_ocl.dispatch.routines import routine_handler
from torch_ocl.dispatch.schemas import Op, aten_names
from torch_ocl.plan.table import COMPOUNDS, Routine
from torch_ocl.runtime import torch_internals
from torch_ocl.runtime.native import core
from torch_ocl.runtime.torch_internals import DispatchKey

# Their composites raise on a device that PyTorch does not know, or lead straight back. The CPU must get the whole op.
_DEAD_ENDS = aten_names(
    "convolution _convolution convolution_backward mode.values copy_",
    "_batch_norm_no_update kaiser_window kaiser_window.periodic kaiser_window.beta",
)


class _Decomposing(threading.local):
    def __init__(self) -> None:
        self.ops: set[str] = set()


_decomposing = _Decomposing()


def route(call: Call) -> Any:
    if call.invalid is not None or call.build_failed:  # a decomposition would hide a driver's fault
        return None
    if found := look_up(COMPOUNDS, call.op):
        return call.handled_by(_decomposer(call, *found))
    key = torch_composite(call.op)
    return core.Route.composite(key, call.guards) if key else None


def entry(op: Op) -> str | None:
    if found := look_up(COMPOUNDS, op):
        return describe_entry("decomposition", found[1].function)
    return "PyTorch's composite" if torch_composite(op) else None


def torch_composite(op: Op) -> Any:
    """The key of PyTorch's own composite. A structured op's only calls its out= form, so that one does not count."""

    def has(key: Any) -> bool:
        return torch_internals.has_kernel(op.name, key)

    if op.name in _DEAD_ENDS or op.base_name in READS_HOST_MEMORY or "_overrideable" in op.base_name:
        return None
    for key in (DispatchKey.CompositeExplicitAutograd, DispatchKey.CompositeImplicitAutograd):
        if has(key):
            return key
    if has(DispatchKey.CompositeExplicitAutogradNonFunctional) and not has(DispatchKey.CPU):
        return DispatchKey.CompositeExplicitAutogradNonFunctional
    return None


def _decomposer(call: Call, form: Op, decomposition: Routine) -> Handler:
    op, decompose, cause = call.op, routine_handler(call.op, form, decomposition), fallback.cause_of(call)
    if cause.kind == "implicit":
        cause = cause._replace(reason="it has no kernel, and its decomposition leads back to it")

    def run(values: list[Any]) -> Any:
        if form.name in _decomposing.ops:
            return fallback.fall_back(op, values, cause)
        _decomposing.ops.add(form.name)
        try:
            return decompose(values)
        finally:
            _decomposing.ops.remove(form.name)

    return run
