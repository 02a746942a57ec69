"""Mesa's rusticl."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.targets import makers
from torch_ocl.targets.arm import Arm
from torch_ocl.targets.intel import Intel
from torch_ocl.targets.target import Target

if TYPE_CHECKING:
    import pyopencl as cl

_FEW_REGISTERS = {makers.ARM: Arm(), makers.INTEL: Intel()}  # whose own targets know how few


class Mesa(Target):
    name = "mesa"
    platform = "rusticl"
    unused_fields = 1

    def multiprocessor(self, isa: int) -> tuple[int, int]:
        """As on AMD's GPUs, where it counts single compute units."""
        return 1, 64

    def describe(self, device: cl.Device, standard: Capabilities) -> Capabilities:
        """It runs work-items in SIMD lanes even on a CPU, and the CPU's kernels give wrong sums there."""
        if maker := _FEW_REGISTERS.get(device.vendor_id):
            standard = maker.with_isa(standard, 0)
        return super().describe(device, replace(standard, kind="gpu"))

    def header(self, device: Capabilities) -> str:
        return "targets/mesa/header.cl"
