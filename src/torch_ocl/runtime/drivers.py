"""Finds the OpenCL devices: GPUs first, and each piece of hardware once."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_ocl.plan import Capabilities
from torch_ocl.runtime import environment, pci, pocl, system

if TYPE_CHECKING:
    import pyopencl as cl

VISIBLE = "PYTORCH_OCL_VISIBLE_DEVICES"
_GENERAL_DRIVERS = (pocl.PLATFORM, "rusticl", "clvk", "OpenCLOn12")
_SLOWEST_MHZ = 100  # a driver that does not know the clock answers 0, or some small number


def find_devices() -> list[cl.Device]:
    found = _visible([device for _, offered in survey() for device in offered])
    for device in filter(is_cpu, found):
        pocl.correct_target(device)
    return found


def survey() -> list[tuple[cl.Platform, list[cl.Device]]]:
    """Every driver, with all the devices that it offers."""
    with _variables({"PYOPENCL_NO_CACHE": "1"}):  # we need none of its caches, which raise when damaged or read-only
        import pyopencl as cl

    with loader_variables() as variables, _variables(variables | pocl.cache_variables()):
        platforms = _or_none(cl.get_platforms) or []
        return [(platform, _or_none(platform.get_devices) or []) for platform in platforms]


def candidates(offered: list[cl.Device]) -> list[cl.Device]:
    usable = sorted((device for device in offered if not why_unusable(device)), key=_driver_rank)
    return sorted(distinct(usable), key=_rank)


def why_unusable(device: cl.Device) -> str | None:
    if not device.available:
        return "its driver reports it unavailable"
    if not device.compiler_available:
        return "its driver has no compiler"
    if re.match(r"OpenCL C 1\.[01]\b", device.opencl_c_version):  # such as Mesa's Clover
        return f"its driver offers {device.opencl_c_version.strip()}, and 1.2 is needed"
    return None


def distinct(devices: list[cl.Device]) -> list[cl.Device]:
    """Drops a device that an earlier platform already offers. One platform's twins are separate hardware."""
    owners: dict[object, object] = {}
    unique = {device.int_ptr: device for device in devices}.values()
    return [
        each for each in unique if owners.setdefault(_hardware(each), each.platform.int_ptr) == each.platform.int_ptr
    ]


def describe(device: cl.Device) -> Capabilities:
    import pyopencl as cl

    clock, ptx = device.max_clock_frequency, 0
    if "cl_nv_device_attribute_query" in device.extensions and "NVIDIA" in device.platform.name:
        ptx = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
    return Capabilities(
        name=device.name.strip(),
        vendor=device.vendor.strip(),
        driver=f"{device.platform.name.strip()} {device.driver_version.strip()}",
        # Mesa runs work-items in SIMD lanes even on a CPU, and the CPU's kernels give wrong sums there.
        kind="cpu" if is_cpu(device) and "rusticl" not in device.platform.name else "gpu",
        compute_units=device.max_compute_units,
        clock_mhz=clock if clock >= _SLOWEST_MHZ else Capabilities.clock_mhz,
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


def is_cpu(device: cl.Device) -> bool:
    return bool(device.type & 2)


def _rank(device: cl.Device) -> tuple[bool, bool]:
    return is_cpu(device), bool(_or_none(lambda: device.host_unified_memory))


def _driver_rank(device: cl.Device) -> int:
    """Where two drivers offer the same hardware, its maker's is preferred to a general one."""
    return next((rank for rank, name in enumerate(_GENERAL_DRIVERS, 1) if name in device.platform.name), 0)


def _hardware(device: cl.Device) -> object:
    return "the host" if is_cpu(device) else pci.address(device) or (device.vendor_id, device.name)


def _visible(offered: list[cl.Device]) -> list[cl.Device]:
    devices = candidates(offered)
    if VISIBLE not in os.environ:
        return devices
    chosen = []
    for wanted in environment.items(VISIBLE):
        is_index = wanted.isdecimal() and int(wanted) < len(devices)
        by_name = [each for each in devices if _is_named(each.name, wanted)]
        # Only then a driver that was passed over.
        others = [each for each in offered if _is_named(f"{each.name} {each.platform.name}", wanted)]
        matches = [devices[int(wanted)]] if is_index else by_name or candidates(others)
        if not matches:
            choices = ", ".join(f"{index} ({each.name.strip()})" for index, each in enumerate(devices)) or "none"
            raise ValueError(f"{VISIBLE} names {wanted!r}; the choices are {choices}")
        chosen += [each for each in matches if each not in chosen]
    return chosen


def _is_named(name: str, wanted: str) -> bool:
    """A single digit is only an index."""
    return wanted.lower() in name.lower() and len(wanted) > wanted.isdecimal()


@contextmanager
def loader_variables() -> Iterator[dict[str, str]]:
    """The environment in which the loader lists every driver, which it does only once in a process.

    NVIDIA's containers often hold the driver but no ICD file for it.
    """
    listed = {icd.name: icd.read_bytes() for icd in system.SYSTEM_VENDORS.glob("*.icd") if os.access(icd, os.R_OK)}
    is_listed = any(b"nvidia-opencl" in library for library in listed.values())
    if is_listed or "OCL_ICD_VENDORS" in os.environ or not system.can_load(system.NVIDIA_DRIVER):
        yield {}
        return
    with tempfile.TemporaryDirectory() as folder:
        for name, library in (listed | {"nvidia.icd": system.NVIDIA_DRIVER.encode()}).items():
            (Path(folder) / name).write_bytes(library)
        yield {"OCL_ICD_VENDORS": folder}


@contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    """Sets environment variables for a block, but for those that the user has."""
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
