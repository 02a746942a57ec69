"""Runs a planner on real tensors, outside PyTorch's dispatcher."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.plan import Builder, Plan, Settings
from torch_ocl.plan.specs import Slots
from torch_ocl.runtime import devices, settings
from torch_ocl.runtime.fitting import fit
from torch_ocl.runtime.native import core


def run(planner: Callable[..., Any], *arguments: Any, generator: torch.Generator | None = None) -> Any:
    """Calls `planner(builder, *specs)` once for each signature, and returns its result or tuple of results.

    Arguments other than tensors must be hashable, and each distinct value makes a plan. To pass a number that
    changes often, give it as a 0-dim CPU tensor, whose value the planner must not read. The planner's name is the
    one that a Failure reports.
    """
    slots = Slots()
    specs = slots.describe(arguments)
    index = devices.device(slots.tensors[0].device.index if slots.tensors else None).index
    if any(tensor.device != torch.device("ocl", index) for tensor in slots.tensors):
        raise RuntimeError(
            f"Expected all tensors to be on one ocl device, not {[str(t.device) for t in slots.tensors]}"
        )
    plan, returns_tuple = _compiled(planner, specs, index, settings.current())
    results = plan.run(index, slots.tensors, slots.scalars, generator)
    return tuple(results) if returns_tuple else results[0]


@functools.lru_cache(maxsize=2048)
def _compiled(planner: Callable[..., Any], specs: tuple[Any, ...], index: int, _: Settings) -> tuple[Any, bool]:
    returns_tuple = False

    def plan(p: Builder) -> Plan:
        nonlocal returns_tuple
        result = planner(p, *specs)
        returns_tuple = isinstance(result, tuple)
        return p.finish(*(result if returns_tuple else [result]))

    name = getattr(planner, "__name__", "a kernel")
    fitted = core.call_unrecorded(lambda: fit(plan, devices.device(index), name))  # planning may test and time
    return fitted.compiled, returns_tuple
