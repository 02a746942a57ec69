"""The features that Khronos's extensions give a GPU. header.cl has their functions."""

from __future__ import annotations

import ctypes
from dataclasses import replace
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.targets import queries

if TYPE_CHECKING:
    import pyopencl as cl

_MAX_NUM_SUB_GROUPS, _SUB_GROUP_SIZES, _FLOAT_ATOMIC_CAPABILITIES = 0x105C, 0x4108, 0x4231
_GLOBAL_ADD = 2
_SHUFFLE_WIDTHS = (4, 8, 16, 32, 64, 128)


def describe(device: cl.Device, standard: Capabilities) -> Capabilities:
    if not standard.is_gpu:
        return standard
    offered = device.extensions.split()
    width = narrowest_sub_group(device) if "cl_khr_subgroup_shuffle" in offered else 0
    atomics = queries.integers(device, _FLOAT_ATOMIC_CAPABILITIES, ctypes.c_uint64) * (
        "cl_ext_float_atomics" in offered
    )
    return replace(
        standard,
        shuffle_width=width if width in _SHUFFLE_WIDTHS else 0,
        float_atomics=any(bits & _GLOBAL_ADD for bits in atomics),
    )


def narrowest_sub_group(device: cl.Device) -> int:
    """A compiler picks each kernel's width, so only the least can be relied on. 0 where the driver does not tell."""
    if sizes := queries.integers(device, _SUB_GROUP_SIZES, ctypes.c_size_t):
        return min(sizes)
    most = max(queries.integers(device, _MAX_NUM_SUB_GROUPS), default=0)
    return device.max_work_group_size // most if most else 0
