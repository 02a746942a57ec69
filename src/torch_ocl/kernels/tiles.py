"""Sizes for the sorts, scans and compactions, which cut long rows into tiles."""

from torch_ocl.plan import Builder
from torch_ocl.plan.layout import ceil_div

_LOCAL_BYTES = 128  # the most that any of them needs for a work-item
_CPU_PART = 1 << 15  # elements that are worth waking a thread for


def tile_group(p: Builder) -> int:
    """The local size: a power of two."""
    fitting = 1 << (p.device.local_memory // _LOCAL_BYTES).bit_length() - 1
    return min(p.device.group_size, fitting) if p.device.is_gpu else 1


def cpu_parts(p: Builder, elements: int) -> int:
    """How many work-items should share this much work. Several for each core even out their times."""
    cores = p.device.multiprocessors
    return min(ceil_div(elements, _CPU_PART), 4 * cores if cores > 1 else 1)
