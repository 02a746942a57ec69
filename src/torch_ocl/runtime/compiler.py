"""Turns a Plan into the core's form, building its kernels."""

from typing import Any

import torch

from torch_ocl.plan import Capabilities, Plan, View
from torch_ocl.runtime.devices import Device
from torch_ocl.runtime.native import core
from torch_ocl.runtime.parameters import Packer
from torch_ocl.runtime.templates import ProgramSpec


def compile_plan(plan: Plan, device: Device, op: str, capabilities: Capabilities | None = None) -> Any:
    """The result's `run(device index, tensors, scalars, generator)` replays it. `op` names it in failures."""
    return compile_and_weigh(plan, device, op, capabilities or device.capabilities)[0]


def compile_and_weigh(plan: Plan, device: Device, op: str, capabilities: Capabilities) -> tuple[Any, int]:
    """Also gives the bytes that all of its launches spill, where the driver tells."""
    allocations: list[list[int]] = [[] for _ in plan.launches]
    frees: list[list[int]] = [[] for _ in plan.launches]
    kept = plan.kept
    for slot, (first, last) in plan.lifetimes.items():
        allocations[first].append(slot)
        if slot not in kept:
            frees[last].append(slot)

    packers = [Packer.pack(launch, op) for launch in plan.launches]
    specs = [ProgramSpec.of(*packed, capabilities) for packed in zip(plan.launches, packers, strict=True)]
    device.programs.prebuild_rest(specs)
    launches = []
    previous, kernel, spill, spilled = None, 0, 0, 0
    for launch, packer, spec, allocated, freed in zip(plan.launches, packers, specs, allocations, frees, strict=True):
        argument_bytes = len(packer.packed) + 8 * len(packer.bindings)
        assert argument_bytes <= capabilities.argument_bytes, f"{launch.kernel} takes {argument_bytes} bytes"
        items = [groups * local for groups, local in zip(launch.groups, launch.local, strict=True)]
        if spec != previous:  # quicker than hashing it
            previous, kernel, spill = spec, device.programs.kernel_handle(spec), device.programs.spilled_bytes(spec)
        spilled += spill
        packed = bytes(packer.packed)
        launches.append(
            core.Launch(kernel, items, launch.local, packer.bindings, packed, packer.patches, allocated, freed)
        )

    returned: set[int] = set()
    results = [_result(result, returned) for result in plan.results]
    accesses = list(plan.argument_accesses.items())
    return core.Plan(plan.temporary_bytes, plan.range_checks, launches, results, accesses), spilled


def _result(value: Any, returned: set[int]) -> Any:
    kinds = core.ResultKind
    if isinstance(value, View):
        if value.memory.is_temporary:
            assert value.byte_offset == 0 and value.memory.slot not in returned, "a result must own its temporary"
            returned.add(value.memory.slot)
        kind = kinds.TEMPORARY if value.memory.is_temporary else kinds.ARGUMENT
        return core.Result(kind, value.memory.slot, value.dtype, value.sizes, value.strides, [])
    if isinstance(value, tuple):
        return core.Result(kinds.LIST, 0, torch.uint8, (), (), [_result(item, returned) for item in value])
    return core.Result(kinds.NONE if value is None else kinds.INTEGER, value or 0, torch.uint8, (), (), [])
