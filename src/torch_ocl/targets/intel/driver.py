"""How Intel's driver for its GPUs handles memory and failures."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.targets.target import Target, Traits

if TYPE_CHECKING:
    import pyopencl as cl

UNRESTRICTED_SIZE = 1 << 23  # CL_MEM_ALLOW_UNRESTRICTED_SIZE_INTEL
# Without it, a kernel's addresses wrap around at 4 GB. Every program takes it, since any tensor may be a view into
# such a buffer.
WIDE_ADDRESSES = "-cl-intel-greater-than-4GB-buffer-required"
_WITHOUT_64_BITS = range(1100, 1255)  # Ice Lake and Iris Xe emulate 64-bit integers, so that option makes kernels spill


class IntelDriver(Target):
    spill_query = 0x4109  # CL_KERNEL_SPILL_MEM_SIZE_INTEL; its private memory leaves spills out

    def describe(self, device: cl.Device, standard: Capabilities) -> Capabilities:
        return replace(standard, largest_buffer=standard.memory) if _has_large_buffers(standard) else standard

    def traits(self, device: Capabilities) -> Traits:
        if not _is_compute_runtime(device):
            return Traits()
        return Traits(hides_out_of_memory=True, large_buffer_flags=UNRESTRICTED_SIZE * _has_large_buffers(device))

    def build_options(self, device: Capabilities) -> list[str]:
        return [WIDE_ADDRESSES] if _has_large_buffers(device) else []


def _has_large_buffers(device: Capabilities) -> bool:
    return _is_compute_runtime(device) and device.isa not in _WITHOUT_64_BITS


def _is_compute_runtime(device: Capabilities) -> bool:
    """Intel's CPU runtime and its drivers from before 2019 have a platform name without this word."""
    return "Graphics" in device.driver
