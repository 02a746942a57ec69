"""NVIDIA's containers often hold the OpenCL driver, but no ICD file that tells the loader of it."""

from collections.abc import Callable, Collection

DRIVER = "libnvidia-opencl.so.1"


def missing_files(listed: Collection[bytes], can_load: Callable[[str], bool]) -> dict[str, bytes]:
    """Given the contents of the system's ICD files, those to add, by name."""
    is_listed = any(b"nvidia-opencl" in library for library in listed)
    return {} if is_listed or not can_load(DRIVER) else {"nvidia.icd": DRIVER.encode()}
