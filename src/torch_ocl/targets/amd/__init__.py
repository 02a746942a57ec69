"""AMD's own driver: ROCm on Linux, and Adrenalin on Windows."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.targets.target import Target

if TYPE_CHECKING:
    import pyopencl as cl


class Amd(Target):
    """Its `isa` is the chip's gfx number read as hexadecimal, such as 0x1100 or 0x90A."""

    name = "amd"
    platform = "AMD Accelerated Parallel Processing"

    def describe(self, device: cl.Device, standard: Capabilities) -> Capabilities:
        chip = re.match(r"gfx([0-9a-f]{3,4})\b", standard.name)
        return self.with_isa(standard, int(chip[1], 16) if chip else 0)

    def with_isa(self, device: Capabilities, isa: int) -> Capabilities:
        return replace(device, isa=isa)

    def multiprocessor(self, isa: int) -> tuple[int, int]:
        """From gfx10 on, it counts pairs of compute units."""
        return 1, 128 if isa >= 0x1000 else 64
