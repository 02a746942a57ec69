"""NVIDIA's management library, which comes with its driver. Each answer is None where the library gives none."""

import ctypes
import functools
import sys
from typing import Any


def free_memory(address: str | None) -> int | None:
    total_free_used = (ctypes.c_ulonglong * 3)()
    return total_free_used[1] if _ask("nvmlDeviceGetMemoryInfo", address, total_free_used) else None


def drives_display(address: str | None) -> bool | None:
    is_active = ctypes.c_int()
    return bool(is_active.value) if _ask("nvmlDeviceGetDisplayActive", address, is_active) else None


def _ask(function: str, address: str | None, answer: Any) -> bool:
    library, card = _library(), ctypes.c_void_p()
    if not library or not address or library.nvmlDeviceGetHandleByPciBusId_v2(address.encode(), ctypes.byref(card)):
        return False
    return getattr(library, function)(card, ctypes.byref(answer)) == 0


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        return None
    return library if library.nvmlInit_v2() == 0 else None
