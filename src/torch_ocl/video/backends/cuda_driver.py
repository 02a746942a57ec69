"""The little of NVIDIA's CUDA driver library that NVDEC needs. It comes with the display driver."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from torch_ocl.video.errors import UnsupportedStreamError

_SLEEP_WHILE_WAITING = 4  # CU_CTX_SCHED_BLOCKING_SYNC
_PINNED = _ON_A_DEVICE = _AS_FILE_DESCRIPTOR = 1
_READ_WRITE = 3


class _AllocationProperties(ctypes.Structure):
    _fields_ = [
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location_id", c_int),
        ("windows_metadata", c_void_p),
        ("flags", c_uint64),
    ]


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise UnsupportedStreamError(f"NVIDIA's CUDA driver library did not load ({error})") from error
    if status := library.cuInit(0):
        raise UnsupportedStreamError(f"NVIDIA's CUDA driver did not start (error {status})")
    return library


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        text = c_char_p()
        _library().cuGetErrorName(status, byref(text))
        raise UnsupportedStreamError(f"{name} failed with {(text.value or b'an unknown error').decode()}")


def device_at(pci_address: str | None) -> int:
    ordinal = c_int(0)
    if pci_address is not None:
        _call("cuDeviceGetByPCIBusId", byref(ordinal), pci_address.encode())
    else:
        _call("cuDeviceGet", byref(ordinal), 0)
    return ordinal.value


@cache
def _context(ordinal: int) -> c_void_p:
    """One for every decoder, since each costs hundreds of megabytes; and not the one that torch.cuda uses."""
    context = c_void_p()
    _call("cuCtxCreate_v2", byref(context), _SLEEP_WHILE_WAITING, ordinal)
    _call("cuCtxPopCurrent_v2", byref(c_void_p()))
    return context


@contextmanager
def current(ordinal: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _context(ordinal))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


class ExportableMemory:
    """Device memory that another API can import by file descriptor."""

    def __init__(self, ordinal: int, least_size: int) -> None:
        self._ordinal = ordinal
        properties = _AllocationProperties(_PINNED, _AS_FILE_DESCRIPTOR, _ON_A_DEVICE, ordinal)
        granule, self._handle, self._address = c_size_t(), c_uint64(), c_uint64()
        with current(ordinal):
            _call("cuMemGetAllocationGranularity", byref(granule), byref(properties), 0)
            self.size = -(-least_size // granule.value) * granule.value
            size, zero = c_size_t(self.size), c_uint64(0)
            _call("cuMemCreate", byref(self._handle), size, byref(properties), zero)
            _call("cuMemAddressReserve", byref(self._address), size, zero, zero, zero)
            _call("cuMemMap", self._address, size, zero, self._handle, zero)
            _call("cuMemSetAccess", self._address, size, (c_int * 3)(_ON_A_DEVICE, ordinal, _READ_WRITE), c_size_t(1))

    def export(self) -> int:
        descriptor = c_int()
        with current(self._ordinal):
            _call("cuMemExportToShareableHandle", byref(descriptor), self._handle, _AS_FILE_DESCRIPTOR, c_uint64(0))
        return descriptor.value

    def fill(self, parts: list[tuple[int, int, int]]) -> None:
        """Copy each (offset, device address, bytes), and wait. FFmpeg also writes frames on the default stream."""
        with current(self._ordinal):
            for offset, address, size in parts:
                _call(
                    "cuMemcpyDtoDAsync_v2",
                    c_uint64(self._address.value + offset),
                    c_uint64(address),
                    c_size_t(size),
                    None,
                )
            _call("cuStreamSynchronize", None)

    def free(self) -> None:
        with current(self._ordinal):
            _call("cuMemUnmap", self._address, c_size_t(self.size))
            _call("cuMemAddressFree", self._address, c_size_t(self.size))
            _call("cuMemRelease", self._handle)
