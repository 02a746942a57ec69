"""Intel's drivers."""

from dataclasses import replace

from torch_ocl.plan import Capabilities
from torch_ocl.targets.intel.driver import IntelDriver

_XE2 = 2000


class Intel(IntelDriver):
    """Its `isa` is the graphics version times 100, such as 1255 for 12.55."""

    name = "intel"
    platform = "Intel(R) OpenCL"

    def multiprocessor(self, isa: int) -> tuple[int, int]:
        """It counts execution units: of 8 lanes, or 16 from Xe2 on. An unknown version passes for the weakest."""
        return (8, 128) if isa >= _XE2 else (16, 128) if isa >= 1200 else (8, 64)

    def with_isa(self, device: Capabilities, isa: int) -> Capabilities:
        # A thread's 128 registers are shared by 16 work-items. Each has 32 bytes, or 64 from Xe2 on.
        return replace(device, isa=isa, registers=128 if isa >= _XE2 else 64)
