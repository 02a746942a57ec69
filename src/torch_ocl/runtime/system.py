"""All that differs between operating systems."""

import ctypes
import os
import sys
from pathlib import Path

IS_WINDOWS = sys.platform == "win32"
LIBRARY_SUFFIX = ".pyd" if IS_WINDOWS else ".so"
COMPILER = "cl" if IS_WINDOWS else "c++"
COMPILER_FLAGS = ["/O2", "/std:c++20"] if IS_WINDOWS else ["-O2", "-std=c++20", "-fvisibility=hidden", "-w"]
SPARE_CACHE = "torch-ocl" if sys.platform == "win32" else f"torch-ocl-{os.getuid()}"  # among the temporary files
SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")

if IS_WINDOWS:
    GET_COMPILER = "Install Visual Studio Build Tools with the C++ workload, and use its x64 Native Tools prompt."
elif sys.platform == "darwin":
    GET_COMPILER = "Run `xcode-select --install`."
else:
    GET_COMPILER = "Install g++ and Python's headers (Debian, Ubuntu: `apt install g++ python3-dev`)."


def others_can_write(folder: Path) -> bool:
    """Windows keeps both a user's cache and temporary files private by itself. Root is trusted."""
    if sys.platform == "win32":
        return False
    owners = {folder.stat().st_uid, folder.lstat().st_uid}
    return bool(owners - {0, os.getuid()} or folder.stat().st_mode & 0o022)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def opencl_loader() -> ctypes.CDLL:
    """The loader that PyOpenCL uses. Elsewhere than on Windows, a library also answers for what it links."""
    from pyopencl import _cl

    return ctypes.CDLL("OpenCL.dll" if IS_WINDOWS else _cl.__file__)
