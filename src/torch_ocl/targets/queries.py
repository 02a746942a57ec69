"""Properties of a device that PyOpenCL does not know."""

from __future__ import annotations

import ctypes
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyopencl as cl

_MOST_VALUES = 16


def integers(device: cl.Device, code: int, kind: Any = ctypes.c_uint32) -> tuple[int, ...]:
    """Empty where the driver does not know the property."""
    from pyopencl import _cl

    query = ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else _cl.__file__)["clGetDeviceInfo"]
    answer, size = (kind * _MOST_VALUES)(), ctypes.c_size_t()
    room = ctypes.c_size_t(ctypes.sizeof(answer))
    failed = query(ctypes.c_void_p(device.int_ptr), code, room, answer, ctypes.byref(size))
    return () if failed else tuple(answer[: size.value // ctypes.sizeof(kind)])
