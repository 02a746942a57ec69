"""Corrects the processor that old versions of PoCL compile for."""

from __future__ import annotations

import ctypes
import logging
import os
import platform
import re
import struct
import sys
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyopencl as cl

log = logging.getLogger(__name__)

# By the host's best feature, the processor that PoCL's library of built-in functions was compiled for.
_LIBRARY_TARGETS = {"avx512f": "skylake-avx512", "avx2": "haswell", "avx": "sandybridge"}
_RECORD_BYTES = 1024  # of a device's record, within which its target lies


def correct_target(device: cl.Device) -> None:
    """Tells PoCL 3 or earlier what to compile for, where the processor is newer than its LLVM.

    Those versions have no setting for it, so the name is replaced in the driver's own record of the device.
    """
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return
    try:
        found = _target_field(device.int_ptr)
        features = Path("/proc/cpuinfo").read_text().split()
    except OSError as error:
        log.info("cannot check what PoCL compiles for: %s", error)
        return
    if found and (target := target_for(found[1], features)) != found[1]:
        log.info("PoCL takes this processor for %s, and will compile for %s", found[1], target)
        duplicate = ctypes.CDLL(None).strdup  # the driver may free it
        duplicate.restype = ctypes.c_void_p
        ctypes.c_void_p.from_address(found[0]).value = duplicate(target.encode())


def target_for(detected: str, features: Collection[str]) -> str:
    """An unknown processor, such as Zen 5, is "generic", for which nothing builds.

    Zen 4 passes for Zen 3. Kernels without AVX-512 then call built-in functions that expect it, and crash.
    """
    if detected == "generic" or (detected in ("znver1", "znver2", "znver3") and "avx512f" in features):
        return next((target for feature, target in _LIBRARY_TARGETS.items() if feature in features), "x86-64")
    return detected


def _target_field(record: int) -> tuple[int, str] | None:
    """The address and value of the processor's name, which follows the target triple."""
    with Path("/proc/self/mem").open("rb", buffering=0) as memory:  # through which a wrong address is only an error

        def text_at(address: int) -> str:
            try:
                return os.pread(memory.fileno(), 32, address).partition(b"\0")[0].decode("latin-1")
            except (OSError, OverflowError):
                return ""

        texts = [text_at(word) for (word,) in struct.iter_unpack("P", os.pread(memory.fileno(), _RECORD_BYTES, record))]
    following = (index for index in range(1, len(texts)) if re.fullmatch(r"x86_64-[\w-]*linux[\w-]*", texts[index - 1]))
    return next(((record + 8 * index, texts[index]) for index in following), None)
