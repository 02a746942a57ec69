"""Finds the route of a call whose signature the core has not seen."""

from typing import Any

from torch_ocl import ops
from torch_ocl.dispatch import backend_select, compound, cpu, kernel
from torch_ocl.dispatch.call import Call
from torch_ocl.dispatch.keys import Key, active_keys
from torch_ocl.dispatch.schemas import Op, find_op
from torch_ocl.plan import Settings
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
    keys, call.forced = keys_for(call.op, call.settings)
    for key in keys:
        if route := CATCH_ALLS[key](call):
            return route
    return cpu.route(call)  # being excluded, it raises


def keys_for(op: Op, state: Settings) -> tuple[Key, str | None]:
    """The keys that may serve an op, and how the user turned off one that has an entry for it."""
    keys = active_keys(state)
    if op.name == "aten::copy_":  # outside the key set: every other route needs copies
        return keys & ~Key.BACKEND_SELECT | Key.KERNEL, None
    if op.is_named_in(state.forced_ops):
        return keys & ~(Key.KERNEL | Key.COMPOUND), "it is named in fallback.force() or PYTORCH_OCL_FALLBACK_OP"
    entries = {Key.KERNEL: kernel.entry, Key.COMPOUND: compound.entry}
    excluded = [f"Key.{key.name}" for key, entry in entries.items() if key not in keys and entry(op)]
    return keys, f"dispatch.exclude() turned off {' and '.join(excluded)}" if excluded else None
