"""Intel's drivers."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.targets import queries
from torch_ocl.targets.intel.driver import IntelDriver
from torch_ocl.targets.intel.units import XMX8, XMX16
from torch_ocl.targets.portable import extensions

if TYPE_CHECKING:
    import pyopencl as cl

_ARC, _PONTE_VECCHIO, _XE2 = 1255, 1260, 2000
_WITH_XMX8 = (1255, 1256, 1257, 1274)  # Meteor Lake, 12.70, has none
_XMX_EXTENSION = "cl_intel_subgroup_matrix_multiply_accumulate"
_IP_VERSION = 0x4250


class Intel(IntelDriver):
    """Its `isa` is the graphics version times 100, such as 1255 for 12.55."""

    name = "intel"
    platform = "Intel(R) OpenCL"
    matrix_units = {"xmx8": XMX8, "xmx16": XMX16}

    def describe(self, device: cl.Device, standard: Capabilities) -> Capabilities:
        if not standard.is_gpu:  # its runtime for CPUs has much the same platform name
            return standard
        isa = _graphics_version(*queries.integers(device, _IP_VERSION))
        expected = self.with_isa(super().describe(device, replace(standard, isa=isa)), isa)
        # The call for the other width builds without complaint, and computes nothing.
        units = f"xmx{extensions.narrowest_sub_group(device)}"
        has_units = units in self.matrix_units and _XMX_EXTENSION in device.extensions.split()
        return replace(extensions.describe(device, expected), matrix_units=units if has_units else "none")

    def multiprocessor(self, isa: int) -> tuple[int, int]:
        """It counts execution units: of 8 lanes, or 16 from Xe2 on. An unknown version passes for the weakest."""
        return (8, 128) if isa >= _XE2 else (16, 128) if isa >= 1200 else (8, 64)

    def with_isa(self, device: Capabilities, isa: int) -> Capabilities:
        is_wide = isa == _PONTE_VECCHIO or isa >= _XE2
        return replace(
            device,
            isa=isa,
            # A thread's 128 registers are shared by 16 work-items. Each has 32 bytes, or 64 from Xe2 on, where the
            # compiler keeps some for itself.
            registers=112 if isa >= _XE2 else 64,
            shuffle_width=16 if is_wide else 8 if isa else 0,
            float_atomics=isa >= _ARC,
            matrix_units="xmx16" if is_wide else "xmx8" if isa in _WITH_XMX8 else "none",
            matrix_rate=384,  # not measured; the peak is at least 1024
        )

    def header(self, device: Capabilities) -> str:
        return "targets/intel/header.cl"


def _graphics_version(packed: int = 0) -> int:
    """Drivers from before 2023 pack it in bytes, and count Arc as 12.7 and Ponte Vecchio as 12.8."""
    if packed >> 22:
        return 100 * (packed >> 22) + (packed >> 14 & 0xFF)
    return 100 * (packed >> 16) + {7: 55, 8: 60}.get(packed >> 8 & 0xFF, 0)
