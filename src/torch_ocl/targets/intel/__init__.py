"""Intel's drivers."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.targets import queries
from torch_ocl.targets.intel.driver import IntelDriver

if TYPE_CHECKING:
    import pyopencl as cl

_XE2 = 2000
_IP_VERSION = 0x4250


class Intel(IntelDriver):
    """Its `isa` is the graphics version times 100, such as 1255 for 12.55."""

    name = "intel"
    platform = "Intel(R) OpenCL"

    def describe(self, device: cl.Device, standard: Capabilities) -> Capabilities:
        if not standard.is_gpu:  # its runtime for CPUs has much the same platform name
            return standard
        return self.with_isa(
            super().describe(device, standard), _graphics_version(*queries.integers(device, _IP_VERSION))
        )

    def multiprocessor(self, isa: int) -> tuple[int, int]:
        """It counts execution units: of 8 lanes, or 16 from Xe2 on. An unknown version passes for the weakest."""
        return (8, 128) if isa >= _XE2 else (16, 128) if isa >= 1200 else (8, 64)

    def with_isa(self, device: Capabilities, isa: int) -> Capabilities:
        # A thread's 128 registers are shared by 16 work-items. Each has 32 bytes, or 64 from Xe2 on.
        return replace(device, isa=isa, registers=128 if isa >= _XE2 else 64)

    def header(self, device: Capabilities) -> str:
        return "targets/intel/header.cl"


def _graphics_version(packed: int = 0) -> int:
    """Drivers from before 2023 pack it in bytes, and count Arc as 12.7 and Ponte Vecchio as 12.8."""
    if packed >> 22:
        return 100 * (packed >> 22) + (packed >> 14 & 0xFF)
    return 100 * (packed >> 16) + {7: 55, 8: 60}.get(packed >> 8 & 0xFF, 0)
