"""Finds the OpenCL devices: GPUs first, and each piece of hardware once."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_ocl.plan import Capabilities
from torch_ocl.runtime import environment, system

if TYPE_CHECKING:
    import pyopencl as cl

VISIBLE = "PYTORCH_OCL_VISIBLE_DEVICES"


def find_devices() -> list[cl.Device]:
    import pyopencl as cl

    with _nvidia_driver_listed():
        platforms = _or_none(cl.get_platforms) or []
    found = [device for platform in platforms for device in _or_none(platform.get_devices) or []]
    usable = [device for device in found if device.available and device.compiler_available]
    return _visible(sorted(distinct(usable), key=_rank))


def distinct(devices: list[cl.Device]) -> list[cl.Device]:
    """Drops a device that an earlier platform already offers. One platform's twins are separate hardware."""
    owners: dict[object, object] = {}
    unique = {device.int_ptr: device for device in devices}.values()
    return [
        each for each in unique if owners.setdefault(_hardware(each), each.platform.int_ptr) == each.platform.int_ptr
    ]


def describe(device: cl.Device) -> Capabilities:
    import pyopencl as cl

    ptx = 0
    if "cl_nv_device_attribute_query" in device.extensions and "NVIDIA" in device.platform.name:
        ptx = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
    return Capabilities(
        name=device.name.strip(),
        vendor=device.vendor.strip(),
        driver=f"{device.platform.name.strip()} {device.driver_version.strip()}",
        kind="cpu" if _is_cpu(device) else "gpu",
        compute_units=device.max_compute_units,
        clock_mhz=device.max_clock_frequency,
        vector_width=device.native_vector_width_float,
        work_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_memory=device.local_mem_size,
        argument_bytes=device.max_parameter_size,
        memory=device.global_mem_size,
        # NVIDIA reports a quarter of its memory, but allocates any size.
        largest_buffer=device.global_mem_size if ptx else device.max_mem_alloc_size,
        fp64="cl_khr_fp64" in device.extensions,
        exact_divide=bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        ptx=ptx,
        matrix_units="wgmma" if ptx == 90 else "mma" if ptx >= 80 else "none",
    )


def _or_none(query: Any) -> Any:
    """Drivers answer with an error where there is nothing to list, or no such property."""
    import pyopencl as cl

    try:
        return query()
    except (cl.Error, AttributeError):
        return None


def _is_cpu(device: cl.Device) -> bool:
    return bool(device.type & 2)


def _rank(device: cl.Device) -> tuple[bool, bool]:
    return _is_cpu(device), bool(_or_none(lambda: device.host_unified_memory))


def _hardware(device: cl.Device) -> object:
    if _is_cpu(device):
        return "the host"
    bus = _or_none(lambda: device.pci_bus_info_khr) if "cl_khr_pci_bus_info" in device.extensions else None
    return (bus.pci_domain, bus.pci_bus, bus.pci_device, bus.pci_function) if bus else (device.vendor_id, device.name)


def _visible(devices: list[cl.Device]) -> list[cl.Device]:
    if VISIBLE not in os.environ:
        return devices
    chosen = []
    for wanted in environment.items(VISIBLE):
        is_index = wanted.isdecimal() and int(wanted) < len(devices)
        by_name = [each for each in devices if wanted.lower() in each.name.lower() and len(wanted) > wanted.isdecimal()]
        matches = [devices[int(wanted)]] if is_index else by_name
        if not matches:
            choices = ", ".join(f"{index} ({each.name.strip()})" for index, each in enumerate(devices)) or "none"
            raise ValueError(f"{VISIBLE} names {wanted!r}; the choices are {choices}")
        chosen += [each for each in matches if each not in chosen]
    return chosen


@contextmanager
def _nvidia_driver_listed() -> Iterator[None]:
    """NVIDIA's containers often hold the driver but no ICD file for it. The loader reads its list only once."""
    listed = {icd.name: icd.read_bytes() for icd in system.SYSTEM_VENDORS.glob("*.icd") if os.access(icd, os.R_OK)}
    is_listed = any(b"nvidia-opencl" in library for library in listed.values())
    if is_listed or "OCL_ICD_VENDORS" in os.environ or not system.can_load(system.NVIDIA_DRIVER):
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        for name, library in (listed | {"nvidia.icd": system.NVIDIA_DRIVER.encode()}).items():
            (Path(folder) / name).write_bytes(library)
        os.environ["OCL_ICD_VENDORS"] = folder
        try:
            yield
        finally:
            del os.environ["OCL_ICD_VENDORS"]
