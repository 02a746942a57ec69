"""All that belongs to one vendor or driver. Nothing outside this package asks who made a device."""

from dataclasses import replace

from torch_ocl.plan import Capabilities
from torch_ocl.targets.amd import Amd
from torch_ocl.targets.apple import Apple
from torch_ocl.targets.arm import Arm
from torch_ocl.targets.intel import Intel
from torch_ocl.targets.matrix_unit import MatrixUnit
from torch_ocl.targets.mesa import Mesa
from torch_ocl.targets.nvidia import Nvidia
from torch_ocl.targets.openclon12 import OpenClOn12
from torch_ocl.targets.pocl import Pocl
from torch_ocl.targets.target import Target

# The first that fits a platform serves it.
TARGETS = {
    target.name: target for target in (Nvidia(), Amd(), Intel(), Arm(), Apple(), Pocl(), Mesa(), OpenClOn12(), Target())
}
MATRIX_UNITS = {name: unit for target in TARGETS.values() for name, unit in target.matrix_units.items()}
_GENERAL_DRIVERS = (Pocl.platform, Mesa.platform, "clvk", OpenClOn12.platform)


def of(device: Capabilities) -> Target:
    return TARGETS[device.target]


def for_platform(name: str) -> Target:
    return next(target for target in TARGETS.values() if target.platform in name)


def with_multiprocessors(device: Capabilities) -> Capabilities:
    if not device.is_gpu:
        return device
    units, lanes = of(device).multiprocessor(device.isa)
    return replace(device, units_in_multiprocessor=units, multiprocessor_lanes=lanes)


def driver_rank(platform: str) -> int:
    """Where two drivers offer the same hardware, its maker's is preferred to a general one."""
    return next((rank for rank, name in enumerate(_GENERAL_DRIVERS, 1) if name in platform), 0)


def matrix_unit(device: Capabilities) -> MatrixUnit | None:
    unit = MATRIX_UNITS.get(device.matrix_units)
    if unit and device.emulates_units:
        return replace(unit, header="targets/emulated/matrix_unit.cl", doubles_header=None)
    return unit


def offered_units(device: Capabilities) -> list[str]:
    """The values to which a limit may lower `matrix_units`."""
    unit = of(device).matrix_units.get(device.matrix_units)
    return ["none", *unit.includes, device.matrix_units] if unit else ["none"]
