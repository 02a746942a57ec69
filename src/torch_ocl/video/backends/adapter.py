"""Which graphics card stands behind an OpenCL device."""

from dataclasses import dataclass

import pyopencl as cl
import torch

from torch_ocl.runtime import devices, pci


@dataclass(frozen=True)
class Adapter:
    name: str
    is_gpu: bool
    vendor_id: int
    pci_address: str | None
    extensions: frozenset[str] = frozenset()


def adapter_of(device: torch.device) -> Adapter:
    handle = devices.device(device.index).handle
    extensions = frozenset(handle.extensions.split())
    is_gpu = bool(handle.type & cl.device_type.GPU)
    return Adapter(handle.name.strip(), is_gpu, handle.vendor_id, pci.address(handle), extensions)
