"""NVIDIA's driver, which takes inline PTX."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.targets.matrix_unit import Digit, Fragment, MatrixUnit
from torch_ocl.targets.nvidia import nvml, retargeting
from torch_ocl.targets.target import Target, Traits

if TYPE_CHECKING:
    import pyopencl as cl

_LANE = (Digit("column", 4, 2), Digit("row", 8))
_PAIR = Digit("column", 2)
MMA = MatrixUnit(  # mma.sync.m16n8k16
    "targets/nvidia/mma.cl",
    lanes=32,
    n=8,
    a=Fragment(_LANE, (_PAIR, Digit("row", 2, 8), Digit("column", 2, 8))),
    b=Fragment(_LANE, (_PAIR, Digit("column", 2, 8))),
    c=Fragment(_LANE, (_PAIR, Digit("row", 2, 8))),
    copies_in_background=True,
)
# It keeps its sums as four warps of mma.sync would.
WGMMA = replace(MMA, header="targets/nvidia/wgmma.cl", doubles_header="targets/nvidia/doubles.cl", includes=("mma",))
_DATA_CENTRE_CHIPS = (80, 90, 100)  # they have two to four times the matrix units of the others


class Nvidia(Target):
    """Its `isa` is the compute capability, such as 90."""

    name = "nvidia"
    platform = "NVIDIA"
    isa_name = "ptx"
    matrix_units = {"mma": MMA, "wgmma": WGMMA}
    needs_trials = False  # we have run and timed its features
    reports_kernel_limits = False  # it answers 256 whatever the kernel allows

    def describe(self, device: cl.Device, standard: Capabilities) -> Capabilities:
        if "cl_nv_device_attribute_query" not in device.extensions:
            return standard
        isa = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
        # It reports a quarter of its memory as the largest buffer, but allocates any size.
        return self.with_isa(replace(standard, largest_buffer=standard.memory), isa)

    def with_isa(self, device: Capabilities, isa: int) -> Capabilities:
        return replace(
            device,
            isa=isa,
            shuffle_width=32 if isa else 0,
            float_atomics=bool(isa),
            registers=255 if isa else Capabilities.registers,
            most_registers=255,
            large_groups=bool(isa),
            matrix_units="wgmma" if isa == 90 else "mma" if isa >= 80 else "none",
            matrix_rate=640 if isa in _DATA_CENTRE_CHIPS else Capabilities.matrix_rate,
        )

    def traits(self, device: Capabilities) -> Traits:
        """Its callbacks can be milliseconds late, which is sooner than a sleep ends only on Windows."""
        return Traits(calls_back=sys.platform == "win32", launches_slowly=True)

    def free_memory(self, device: cl.Device, address: str | None) -> int | None:
        free = nvml.free_memory(address)
        return super().free_memory(device, address) if free is None else free

    def drives_display(self, address: str | None) -> bool:
        answer = nvml.drives_display(address)
        return super().drives_display(address) if answer is None else answer

    def header(self, device: Capabilities) -> str:
        return "targets/nvidia/header.cl" if device.isa else super().header(device)

    def binary_editor(self, source: str) -> Callable[[bytes], bytes] | None:
        return retargeting.retarget if retargeting.HIDDEN in source else None


def compute_capability(device: Capabilities) -> tuple[int, int]:
    """As CUDA gives it, or 0.0 for another maker's device."""
    return divmod(device.isa, 10) if device.target == Nvidia.name else (0, 0)
