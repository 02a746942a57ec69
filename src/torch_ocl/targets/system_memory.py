"""What the operating system tells of a device's memory and displays. A card is named by its bus address."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from torch_ocl.targets import makers, queries

if TYPE_CHECKING:
    import pyopencl as cl

_HOST_UNIFIED_MEMORY = 0x1035


def is_shared(device: cl.Device) -> bool:
    """Whether the device's memory is the host's."""
    return bool(device.type & 2) or any(queries.integers(device, _HOST_UNIFIED_MEMORY))


def free_on_host() -> int:
    import psutil

    return psutil.virtual_memory().available


def free_under_amdgpu(device: cl.Device, address: str | None) -> int | None:
    """Linux's driver for AMD's GPUs counts every program's memory, whichever OpenCL driver runs on it."""
    if not address:
        return None
    try:
        card = makers.PCI_DEVICES / address
        total, used = (int((card / f"mem_info_vram_{name}").read_bytes()) for name in ("total", "used"))
    except (OSError, ValueError):
        return None
    # An integrated GPU has a part of the memory set aside, and may offer the host's as well.
    return total - used + (free_on_host() if is_shared(device) and device.global_mem_size > total else 0)


def drives_display(address: str | None) -> bool:
    """True where the system does not tell."""
    if sys.platform != "linux" or not address:
        return True
    try:
        connectors = (makers.PCI_DEVICES / address).glob("drm/card*/card*-*/status")
        return any(status.read_bytes().strip() == b"connected" for status in connectors)
    except OSError:
        return True
