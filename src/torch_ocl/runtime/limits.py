"""Masks a device's capabilities, to stand in for a lesser one."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from torch_ocl import targets
from torch_ocl.plan import Capabilities
from torch_ocl.runtime import environment, settings

VARIABLE = "PYTORCH_OCL_LIMITS"
_ISAS = tuple(target.isa_name for target in targets.TARGETS.values() if target.isa_name)
_AMOUNTS = ("work_group", "local_memory", "argument_bytes", "memory", "largest_buffer", "registers", "vector_width")
_WORDS = {
    "kind": ("gpu", "cpu"),
    "matrix_units": ("none", *targets.MATRIX_UNITS),
    "emulate_units": tuple(targets.MATRIX_UNITS),
}


def limited(**limits: Any) -> AbstractContextManager[None]:
    """Plans this thread's ops as if for a lesser device. Memory can only be limited through the variable."""
    return settings.scoped(limits=(*settings.current().limits, *limits.items()))


def apply(device: Capabilities, limits: Iterable[tuple[str, Any]]) -> Capabilities:
    for name, value in limits:
        device = _limited(device, name, value)
    return device


def _limited(device: Capabilities, name: str, value: Any) -> Capabilities:
    """A limit grants nothing that the device lacks, but a CPU can run any kernel, and any device can emulate."""
    if name == "emulate_units":
        return replace(device, kind="gpu", matrix_units=value, emulates_units=True, local_memory=48 << 10)
    if name in _ISAS:
        target = targets.of(device)
        lesser = target.with_isa(device, value) if name == target.isa_name and value < device.isa else device
        return _limited(lesser, "matrix_units", device.matrix_units)
    if name == "registers":
        device = replace(device, most_registers=min(value, device.most_registers))
    if name == "matrix_units":
        value = value if value in targets.offered_units(device) else device.matrix_units
    elif name == "kind":
        value = "gpu" if device.is_gpu else value
    elif name != "vector_width":
        value = min(value, getattr(device, name))
    return replace(device, **{name: value})


def from_environment() -> list[tuple[str, Any]]:
    return [_parse(*(part.strip() for part in item.partition("=")[::2])) for item in environment.items(VARIABLE)]


def _parse(name: str, value: str) -> tuple[str, Any]:
    name = environment.match(f"A name in {VARIABLE}", name, ("fp64", *_WORDS, *_AMOUNTS, *_ISAS))
    what = f"{name} in {VARIABLE}"
    if name == "fp64":
        return name, environment.parse_boolean(what, value)
    if name in _WORDS:
        return name, environment.match(what, value, _WORDS[name])
    return name, environment.parse_whole_number(what, value)
