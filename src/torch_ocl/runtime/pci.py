"""Where a graphics card sits on the bus."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch_ocl.targets import makers, queries

if TYPE_CHECKING:
    import pyopencl as cl

_BUS_INFO = 0x410F  # domain, bus, device and function


def address(device: cl.Device) -> str | None:
    """As Linux writes it: "0000:03:00.0". Not every driver tells."""
    import pyopencl as cl

    try:
        place = _place(device)
    except (cl.Error, AttributeError):
        return None
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*place) if place else None


def _place(device: cl.Device) -> tuple[int, ...] | None:
    if "cl_khr_pci_bus_info" in device.extensions and (place := queries.integers(device, _BUS_INFO)):
        return place
    return makers.bus_place(device)
