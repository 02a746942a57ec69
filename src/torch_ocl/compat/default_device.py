"""Whether a library that was given no device should take ocl."""

from torch_ocl.runtime import devices


def is_gpu() -> bool:
    """Whether ocl:0 is a GPU. If so it goes ahead of CUDA, MPS and XPU too, whose backward pass our import ends.

    Asking loads the drivers, so ask when a device is chosen and not at import.
    """
    found = devices.all_devices()
    return bool(found) and found[0].capabilities.is_gpu
