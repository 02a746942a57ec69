"""The KERNEL key: runs an op's planner, and fits its results to the call's in-place or out= form."""

from collections.abc import Sequence
from typing import Any

import torch

from torch_ocl.dispatch.call import Call, describe_entry, look_up
from torch_ocl.dispatch.routines import routine_handler
from torch_ocl.dispatch.schemas import Op, holds_scalars
from torch_ocl.kernels.copy import copy
from torch_ocl.plan import Builder, Declined, Invalid, Scalar, Tensor, require
from torch_ocl.plan.specs import MAX_ALIGNMENT
from torch_ocl.plan.table import KERNELS, Planner, Routine
from torch_ocl.runtime.compiler import compile_plan
from torch_ocl.runtime.environment import log
from torch_ocl.runtime.native import core
from torch_ocl.runtime.programs import BuildError

_NOT_FOR_PLANNERS = ("layout", "device", "pin_memory", "generator")


def route(call: Call) -> Any:
    found = look_up(KERNELS, call.op)
    if not found:
        return None
    if any(isinstance(value, torch.device) and value.type != "ocl" for value in call.values):
        call.declined = "its result belongs on another device"
        return None
    form, implementation = found
    if isinstance(implementation, Routine):
        return call.handled_by(routine_handler(call.op, form, implementation))
    try:
        return _plan(call, form, implementation)
    except Declined as reason:
        call.declined = str(reason)
    except Invalid as cause:
        call.invalid = str(cause)
    except BuildError as error:
        call.declined, call.build_failed = str(error), True
    return None


def entry(op: Op) -> str | None:
    found = look_up(KERNELS, op)
    return found and describe_entry("routine" if isinstance(found[1], Routine) else "planner", found[1].function)


def _plan(call: Call, form: Op, planner: Planner) -> Any:
    op = call.op
    specs = [
        call.slots.describe(value, holds_scalars(each)) for each, value in zip(op.arguments, call.values, strict=True)
    ]
    if any(tensor.device != torch.device("ocl", call.device.index) for tensor in call.slots.tensors):
        raise Declined("an argument is on another device")
    p = call.device.builder()
    p.destinations = _flatten([specs[index] for index in op.destinations])
    require(not any(isinstance(each, Scalar) for each in p.destinations), "a destination is on the CPU")
    require(
        planner.writes_expanded or not any(each.is_expanded for each in p.destinations), "a destination is expanded"
    )
    memories = {each.memory.slot: each.memory for each in _flatten(specs) if isinstance(each, Tensor)}
    for _, slot, overlap in call.overlaps:
        require(overlap != core.Overlap.PARTIAL, "a destination partly overlaps another argument")
        p.aliases[memories[slot]] = overlap == core.Overlap.SAME and p.aliases.get(memories[slot], True)

    positional, keywords = form.bind(specs, op)
    positional = [None if isinstance(each, torch.Generator) else each for each in positional]
    keywords = {name: value for name, value in keywords.items() if name not in _NOT_FOR_PLANNERS}
    returned = planner.function(p, *positional, **keywords)
    results = list(returned) if len(form.schema.returns) > 1 else [returned] * len(form.schema.returns)

    if form is not op:
        computed = _flatten(results)
        if resizes := _resizes(op, planner, p.destinations, computed):
            return core.Route.resize(resizes, call.guards)
        for destination, result in zip(p.destinations, computed, strict=True):
            _deliver(p, destination, result, is_read=op.is_in_place or bool(p.aliases))
        results = [specs[index] for index in op.destinations][: len(op.schema.returns)]
    elif not op.written:
        results = [_owned(p, result) for result in results]
    plan = p.finish(*results)
    log.debug("planned %s: %s", op.name, [launch.kernel.template for launch in plan.launches])
    return core.Route.plan(compile_plan(plan, call.device, op.base_name), call.guards)


def _resizes(op: Op, planner: Planner, destinations: Sequence[Tensor], results: Sequence[Tensor | None]) -> list[Any]:
    require(len(destinations) == len(results), "the number of outputs is wrong")
    resizes = []
    for destination, result in zip(destinations, results, strict=True):
        if result is None:
            continue
        may_cast = planner.casts_output and torch.can_cast(result.dtype, destination.dtype)
        require(result.dtype == destination.dtype or may_cast, "a destination has the wrong dtype")
        if result.sizes != destination.sizes:
            require(not op.is_in_place, "an in-place result has another shape")
            resizes.append((destination.memory.slot, result.sizes, result.strides if result.is_dense else ()))
    return resizes


def _deliver(p: Builder, destination: Tensor, result: Tensor | None, is_read: bool) -> None:
    """Has the kernels write straight to the destination where that is safe, and otherwise copies."""
    if result is None or result == destination:
        return
    is_whole = (
        result.memory.is_temporary and p.temporary_bytes[result.memory.slot] == result.numel * result.dtype.itemsize
    )
    is_alike = result.dtype == destination.dtype and destination.has_strides(result.strides)
    if is_whole and is_alike and destination.alignment == MAX_ALIGNMENT and not is_read:
        p.redirect(result, destination)
    else:
        copy(p, destination, result)


def _owned(p: Builder, result: Any) -> Any:
    """A functional op returns new memory, even where its planner found nothing to do."""
    if isinstance(result, list | tuple):
        return tuple(_owned(p, item) for item in result)
    if isinstance(result, Tensor) and (not result.memory.is_temporary or result.byte_offset):
        return copy(p, p.empty_like(result), result)
    return result


def _flatten(values: Sequence[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
