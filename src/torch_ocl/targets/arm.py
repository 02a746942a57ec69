"""Arm's driver for Mali GPUs."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.targets.target import Target

if TYPE_CHECKING:
    import pyopencl as cl

MALI_REGISTERS = 64


class Arm(Target):
    name = "arm"
    platform = "ARM Platform"

    def multiprocessor(self, isa: int) -> tuple[int, int]:
        return 1, 64

    def describe(self, device: cl.Device, standard: Capabilities) -> Capabilities:
        return self.with_isa(super().describe(device, standard), 0)

    def with_isa(self, device: Capabilities, isa: int) -> Capabilities:
        return replace(device, registers=MALI_REGISTERS, most_registers=MALI_REGISTERS)
