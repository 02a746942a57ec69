"""Finds the route of a call whose signature the core has not seen."""

from typing import Any

from torch_ocl import ops
from torch_ocl.dispatch import backend_select, compound, cpu, kernel
from torch_ocl.dispatch.call import Call
from torch_ocl.dispatch.keys import Key, active_keys
from torch_ocl.dispatch.schemas import find_op
from torch_ocl.runtime import devices, settings

# Each gives a route, or None to pass the call down.
CATCH_ALLS = {
    Key.BACKEND_SELECT: backend_select.route,
    Key.KERNEL: kernel.route,
    Key.COMPOUND: compound.route,
    Key.FALLBACK: cpu.route,
}


def resolve(name: str, overload: str, values: list[Any], index: int, overlaps: list[tuple[int, int, Any]]) -> Any:
    ops.load()
    call = Call(find_op(f"{name}.{overload}"), values, devices.device(index), overlaps, settings.current())
    # A copy lies outside the key set. It reaches the CPU only to raise PyTorch's error.
    keys = Key.KERNEL | Key.FALLBACK if name == "aten::copy_" else active_keys(call.settings)
    for key in keys:
        if route := CATCH_ALLS[key](call):
            return route
    raise NotImplementedError(f"No dispatch key in {keys} can run {call.op.name}")
