"""Mesa's rusticl."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.targets.target import Target

if TYPE_CHECKING:
    import pyopencl as cl


class Mesa(Target):
    name = "mesa"
    platform = "rusticl"
    unused_fields = 1

    def multiprocessor(self, isa: int) -> tuple[int, int]:
        """As on AMD's GPUs, where it counts single compute units."""
        return 1, 64

    def describe(self, device: cl.Device, standard: Capabilities) -> Capabilities:
        """It runs work-items in SIMD lanes even on a CPU, and the CPU's kernels give wrong sums there."""
        return super().describe(device, replace(standard, kind="gpu"))

    def header(self, device: Capabilities) -> str:
        return "targets/mesa/header.cl"
