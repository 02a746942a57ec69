"""Finds the route of a call whose signature the core has not seen."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from torch_ocl import ops
from torch_ocl.dispatch import backend_select, compound, kernel
from torch_ocl.dispatch.call import Call, Place
from torch_ocl.dispatch.fallback import fallback
from torch_ocl.dispatch.keys import Key, active_keys
from torch_ocl.dispatch.profile import profile
from torch_ocl.dispatch.schemas import Op, find_op
from torch_ocl.dispatch.verify import verify
from torch_ocl.plan import Settings
from torch_ocl.plan.table import on_registration
from torch_ocl.runtime import devices, settings
from torch_ocl.runtime.native import core


class CatchAll(NamedTuple):
    route: Callable[[Call], Any]  # a route, or None to pass the call down
    entry: Callable[[Op], str | None]  # what the key has for an op, in words


CATCH_ALLS = {
    Key.BACKEND_SELECT: CatchAll(backend_select.route, lambda _: "checks the arguments' devices"),
    Key.VERIFY: CatchAll(verify.route, verify.entry),
    Key.PROFILE: CatchAll(profile.route, lambda _: "records device time"),
    Key.KERNEL: CatchAll(kernel.route, kernel.entry),
    Key.COMPOUND: CatchAll(compound.route, compound.entry),
    Key.FALLBACK: CatchAll(fallback.route, fallback.entry),
}
COMPUTING = Key.KERNEL | Key.COMPOUND | Key.FALLBACK  # the others pass every call down in the end


on_registration.append(core.clear_routes)


def resolve(
    name: str,
    overload: str,
    values: list[Any],
    index: int,
    tensor_places: list[Place],
    scalar_places: list[Place],
    overlaps: list[tuple[int, int, Any]],
    workspace_limit: int | None,
) -> Any:
    """The core gives a `workspace_limit` when it asks again, because the first plan ran out of memory."""
    if workspace_limit is not None:
        users_limit = settings.current().workspace_limit
        with settings.scoped(workspace_limit=min(workspace_limit, math.inf if users_limit is None else users_limit)):
            return resolve(name, overload, values, index, tensor_places, scalar_places, overlaps, None)
    ops.load()
    op, state = find_op(f"{name}.{overload}"), settings.current()
    call = Call(op, values, devices.device(index), tensor_places, scalar_places, overlaps, state, *keys_for(op, state))
    for key in call.keys:
        if route := CATCH_ALLS[key].route(call):
            return route
    return fallback.route(call)  # being excluded, it raises


def keys_for(op: Op, state: Settings) -> tuple[Key, str | None]:
    """The keys that may serve an op, and how the user turned off one that has an entry for it."""
    keys = active_keys(state)
    if op.name == "aten::copy_":  # outside the key set: every other route needs copies
        return keys & ~Key.BACKEND_SELECT | Key.KERNEL, None
    if op.is_named_in(state.forced_ops):
        return keys & ~(Key.KERNEL | Key.COMPOUND), "it is named in fallback.force() or PYTORCH_OCL_FALLBACK_OP"
    excluded = [f"Key.{key.name}" for key in (Key.KERNEL | Key.COMPOUND) & ~keys if CATCH_ALLS[key].entry(op)]
    return keys, f"dispatch.exclude() turned off {' and '.join(excluded)}" if excluded else None
