"""Who makes graphics cards, as the PCI bus knows them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyopencl as cl

AMD, ARM, INTEL, NVIDIA = 0x1002, 0x13B5, 0x8086, 0x10DE
NAMES = {AMD: "AMD", INTEL: "Intel", NVIDIA: "NVIDIA"}
PCI_DEVICES = Path("/sys/bus/pci/devices")
RENDER_NODES = Path("/dev/dri")
_VIDEO_DECODERS = {"NVDEC": (NVIDIA,), "VAAPI": (INTEL, AMD)}


def why_no_decoder(decoder: str, vendor_id: int) -> str | None:
    """Completes "<device> is ...", unless that maker's cards offer the hardware video decoder."""
    makers = _VIDEO_DECODERS[decoder]
    return None if vendor_id in makers else f"not an {' or '.join(NAMES[maker] for maker in makers)} GPU"


def bus_place(device: cl.Device) -> tuple[int, ...] | None:
    """The domain, bus, device and function, from a maker's own extension."""
    if "cl_nv_device_attribute_query" in device.extensions:
        slot = device.pci_slot_id_nv
        return device.pci_domain_id_nv, device.pci_bus_id_nv, slot >> 3, slot & 7
    if "cl_amd_device_attribute_query" in device.extensions:
        topology = device.topology_amd
        return 0, topology.bus & 0xFF, topology.device, topology.function  # the bus is a signed byte
    return None
