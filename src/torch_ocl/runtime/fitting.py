"""Plans again for a lesser device, where the driver finds that a built kernel asks too much of this one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch_ocl.plan import Builder, Declined, Plan
from torch_ocl.runtime.compiler import compile_and_weigh
from torch_ocl.runtime.devices import Device
from torch_ocl.runtime.environment import log
from torch_ocl.runtime.limits import limited
from torch_ocl.runtime.programs import BuildError, WorkGroupError

FEW_REGISTERS = 64  # the fewest that planners have tiles for


class Fitted(NamedTuple):
    compiled: Any  # as compile_plan gives it
    plan: Plan
    builder: Builder
    spilled_bytes: int


def fit(planner: Callable[[Builder], Plan], device: Device, op: str) -> Fitted:
    """Plans and compiles. The planner may be called several times, each with a new builder."""
    p = device.builder()
    try:
        plan = planner(p)
        compiled, spilled_bytes = compile_and_weigh(plan, device, op, p.device)
    except WorkGroupError as refusal:
        smaller = 1 << refusal.allowed.bit_length() >> 1
        if not 0 < smaller < p.device.work_group:  # the planner has ignored the limit
            raise
        log.debug("planning %s again for %d work-items", op, smaller)
        with limited(work_group=smaller):
            return fit(planner, device, op)
    fitted = Fitted(compiled, plan, p, spilled_bytes)
    if p.device.registers <= FEW_REGISTERS or p.has_timed_choice or not spilled_bytes:
        return fitted
    log.debug("planning %s again for fewer registers, since it spills", op)
    try:
        with limited(registers=max(FEW_REGISTERS, p.device.registers // 2)):
            leaner = fit(planner, device, op)
    except Exception as error:  # whatever the cause, the first plan works
        report = log.debug if isinstance(error, Declined | BuildError) else log.warning
        report("%s keeps a plan that spills: %r", op, error)
        return fitted
    return leaner if leaner.spilled_bytes < spilled_bytes else fitted
