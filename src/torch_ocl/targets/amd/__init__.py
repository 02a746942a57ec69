"""AMD's own driver: ROCm on Linux, and Adrenalin on Windows."""

from __future__ import annotations

import ctypes
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.targets import queries, system_memory
from torch_ocl.targets.amd.units import MFMA, WMMA_GFX11, WMMA_GFX12
from torch_ocl.targets.target import Target

if TYPE_CHECKING:
    import pyopencl as cl

_FREE_MEMORY = 0x4039  # CL_DEVICE_GLOBAL_FREE_MEMORY_AMD: the KiB in all, and in the largest block
_GFX10 = 0x1000
_INSTINCTS = (0x90A, 0x940, 0x941, 0x942, 0x950)  # gfx908 lacks their bf16 product
_GFX11, _GFX12 = range(0x1100, 0x1160), range(0x1200, 0x1210)  # later chips of each family have other layouts
_WITH_DOTS = (0x906, 0x908, *_INSTINCTS, 0x1011, 0x1012, *range(0x1030, 0x1040), *_GFX11, *_GFX12)


class Amd(Target):
    """Its `isa` is the chip's gfx number read as hexadecimal, such as 0x1100 or 0x90A."""

    name = "amd"
    platform = "AMD Accelerated Parallel Processing"
    matrix_units = {"wmma_gfx11": WMMA_GFX11, "wmma_gfx12": WMMA_GFX12, "mfma": MFMA}

    def describe(self, device: cl.Device, standard: Capabilities) -> Capabilities:
        chip = re.match(r"gfx([0-9a-f]{3,4})\b", standard.name)
        if not chip or "cl_amd_device_attribute_query" not in device.extensions:
            return super().describe(device, standard)
        described = self.with_isa(standard, int(chip[1], 16))
        if device.wavefront_width_amd != described.shuffle_width:  # a setting of the driver can change it
            return replace(described, shuffle_width=0, matrix_units="none")
        return described

    def with_isa(self, device: Capabilities, isa: int) -> Capabilities:
        units = "wmma_gfx11" if isa in _GFX11 else "wmma_gfx12" if isa in _GFX12 else "none"
        units = "mfma" if isa in _INSTINCTS else units
        return replace(
            device,
            isa=isa,
            shuffle_width=32 if isa >= _GFX10 else 64 if isa >= 0x800 else 0,
            float_atomics=units != "none",
            packed_dots=isa in _WITH_DOTS,
            most_registers=192 if isa >= _GFX10 else 128,  # these leave five waves for each SIMD, or two before gfx10
            matrix_units=units,
            # Not measured. Their peaks are 512 on gfx11, and at least 1024 on the others.
            matrix_rate={"none": device.matrix_rate, "wmma_gfx11": 256}.get(units, 384),
        )

    def free_memory(self, device: cl.Device, address: str | None) -> int | None:
        """The kernel's figure comes first, since the extension does not promise to count other programs."""
        free = system_memory.free_under_amdgpu(device, address)
        if free is None and (kibibytes := queries.integers(device, _FREE_MEMORY, ctypes.c_size_t)):
            return kibibytes[0] << 10
        return super().free_memory(device, address) if free is None else free

    def header(self, device: Capabilities) -> str:
        return "targets/amd/header.cl" if device.isa else super().header(device)

    def multiprocessor(self, isa: int) -> tuple[int, int]:
        """From gfx10 on, it counts pairs of compute units."""
        return 1, 128 if isa >= _GFX10 else 64
