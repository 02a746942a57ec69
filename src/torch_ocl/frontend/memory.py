"""The caching allocator's statistics and controls."""

from typing import Any

import torch

from torch_ocl.frontend.selection import DeviceLike, index_of
from torch_ocl.runtime import devices
from torch_ocl.runtime.native import core


def memory_stats(device: DeviceLike = None) -> dict[str, Any]:
    """Has the keys of `torch.cuda.memory_stats`. There is one pool, "all"."""
    return torch.accelerator.memory_stats(index_of(device))


def memory_allocated(device: DeviceLike = None) -> int:
    return memory_stats(device)["allocated_bytes.all.current"]


def max_memory_allocated(device: DeviceLike = None) -> int:
    return memory_stats(device)["allocated_bytes.all.peak"]


def memory_reserved(device: DeviceLike = None) -> int:
    return memory_stats(device)["reserved_bytes.all.current"]


def max_memory_reserved(device: DeviceLike = None) -> int:
    return memory_stats(device)["reserved_bytes.all.peak"]


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    torch.accelerator.reset_peak_memory_stats(index_of(device))


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    torch.accelerator.reset_accumulated_memory_stats(index_of(device))


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """Free and total bytes. Free leaves out what this process has cached, what others hold, and room for a display."""
    return torch.accelerator.get_memory_info(index_of(device))


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    stats = memory_stats(device)
    lines = [f"ocl:{index_of(device)} memory, MiB".ljust(20) + f"{'current':>12}{'peak':>12}"]
    for name in ("allocated", "reserved"):
        current, peak = (stats[f"{name}_bytes.all.{which}"] / 2**20 for which in ("current", "peak"))
        lines.append(f"{name:20}{current:12.1f}{peak:12.1f}")
    if not abbreviated:
        lines.append(f"{stats['num_alloc_retries']} retries; out of memory {stats['num_ooms']} times")
    return "\n".join(lines)


def empty_cache() -> None:
    """Returns unused device memory and pinned memory to the driver."""
    if not core.is_forked():
        torch.accelerator.empty_cache()
        core.empty_pinned_cache()


def set_per_process_memory_fraction(fraction: float, device: DeviceLike = None) -> None:
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    core.set_memory_fraction(index_of(device), fraction)
    devices.device(index_of(device)).memory_fraction = float(fraction)


def get_per_process_memory_fraction(device: DeviceLike = None) -> float:
    return devices.device(index_of(device)).memory_fraction
