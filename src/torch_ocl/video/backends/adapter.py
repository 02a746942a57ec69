"""Which graphics card stands behind an OpenCL device."""

import ctypes
from dataclasses import dataclass

import pyopencl as cl
import torch

from torch_ocl.runtime import devices, system

AMD, INTEL, NVIDIA = 0x1002, 0x8086, 0x10DE
_CL_DEVICE_PCI_BUS_INFO_KHR = 0x410F


@dataclass(frozen=True)
class Adapter:
    name: str
    is_gpu: bool
    vendor_id: int
    pci_address: str | None
    """As Linux writes it: "0000:03:00.0"."""
    extensions: frozenset[str] = frozenset()


def adapter_of(device: torch.device) -> Adapter:
    handle = devices.device(device.index).handle
    extensions = frozenset(handle.extensions.split())
    is_gpu = bool(handle.type & cl.device_type.GPU)
    return Adapter(handle.name.strip(), is_gpu, handle.vendor_id, pci_address(handle, extensions), extensions)


def pci_address(handle: cl.Device, extensions: frozenset[str]) -> str | None:
    try:
        if "cl_khr_pci_bus_info" in extensions:
            place = _pci_bus_info(handle)
        elif "cl_nv_device_attribute_query" in extensions:
            slot = handle.pci_slot_id_nv
            place = (handle.pci_domain_id_nv, handle.pci_bus_id_nv, slot >> 3, slot & 7)
        elif "cl_amd_device_attribute_query" in extensions:
            topology = handle.topology_amd
            place = (0, topology.bus & 0xFF, topology.device, topology.function)
        else:
            return None
    except (cl.Error, AttributeError, OSError):
        return None
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*place)


def opencl_loader() -> ctypes.CDLL:
    """For the extensions that PyOpenCL does not wrap."""
    return system.opencl_loader(cl._cl.__file__)


def _pci_bus_info(handle: cl.Device) -> tuple[int, ...]:
    place = (ctypes.c_uint32 * 4)()
    size = ctypes.c_size_t(ctypes.sizeof(place))
    if opencl_loader().clGetDeviceInfo(ctypes.c_void_p(handle.int_ptr), _CL_DEVICE_PCI_BUS_INFO_KHR, size, place, None):
        raise OSError("the driver does not tell its PCI address")
    return tuple(place)
