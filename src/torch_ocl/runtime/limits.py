"""Masks a device's capabilities, to stand in for a lesser one."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from torch_ocl.plan import Capabilities
from torch_ocl.runtime import environment, settings

VARIABLE = "PYTORCH_OCL_LIMITS"
_MATRIX_UNITS = ("none", "mma", "wgmma")
_AMOUNTS = ("work_group", "local_memory", "argument_bytes", "memory", "largest_buffer", "ptx", "vector_width")


def limited(**limits: Any) -> AbstractContextManager[None]:
    """Plans this thread's ops as if for a lesser device. Memory can only be limited through the variable."""
    return settings.scoped(limits=(*settings.current().limits, *limits.items()))


def apply(device: Capabilities, limits: Iterable[tuple[str, Any]]) -> Capabilities:
    """A limit never grants what the device lacks, though a CPU can run a GPU's kernels, and any CPU's."""
    for name, value in limits:
        if name == "matrix_units":
            value = min(value, device.matrix_units, key=_MATRIX_UNITS.index)
        elif name == "kind":
            value = "gpu" if device.is_gpu else value
        elif name != "vector_width":
            value = min(value, getattr(device, name))
        device = replace(device, **{name: value})
    return device


def from_environment() -> list[tuple[str, Any]]:
    return [_parse(*(part.strip() for part in item.partition("=")[::2])) for item in environment.items(VARIABLE)]


def _parse(name: str, value: str) -> tuple[str, Any]:
    name = environment.match(f"A name in {VARIABLE}", name, ("kind", "fp64", "matrix_units", *_AMOUNTS))
    what = f"{name} in {VARIABLE}"
    if name == "fp64":
        return name, environment.parse_boolean(what, value)
    if name not in _AMOUNTS:
        return name, environment.match(what, value, ("gpu", "cpu") if name == "kind" else _MATRIX_UNITS)
    return name, environment.parse_whole_number(what, value)
