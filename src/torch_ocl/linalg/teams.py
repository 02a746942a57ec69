"""Launches the kernels that team.cl describes."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch

from torch_ocl.plan import Builder, Kernel, View
from torch_ocl.plan.capabilities import LONGEST_LAUNCH_SECONDS
from torch_ocl.plan.layout import ceil_div

TEAM_WORK = 1 << 24  # the most element updates that one team should make in a launch
_SCATTERED_BYTES = 64  # what an update may cost where neighbouring work-items are far apart in memory


def team_for(p: Builder, rows: int, largest: int = 1024) -> int:
    """How many work-items share a column of this length."""
    if not p.device.is_gpu or rows <= 8 or p.device.work_group < 16:
        return 1
    wanted = 64 if rows <= 128 else 256 if rows <= 1024 else 1024
    return min(wanted, largest, 1 << p.device.work_group.bit_length() - 1)


def launch(
    p: Builder,
    template: str,
    dtype: torch.dtype,
    items: int,
    /,
    *,
    work: int,
    writes: list[str],
    team: int = 1,
    constants: Mapping[str, Hashable] | None = None,
    **arguments: Any,
) -> None:
    """Gives each item a team, in as many launches as the watchdog needs. Each tensor `x` comes with `x_strides`.

    work: about how many elements a team updates.
    """
    kernel = Kernel(
        f"linalg/{template}.cl", PART=dtype.to_real(), IS_COMPLEX=dtype.is_complex, TEAM=team, **(constants or {})
    )
    for name, value in list(arguments.items()):
        if isinstance(value, View):
            arguments[f"{name}_strides"] = value.strides
            arguments[name] = value.reinterpret(value.dtype.to_real()) if value.dtype.is_complex else value
    local = team if team > 1 else min(64, p.device.group_size) if p.device.is_gpu else 1
    cost = max(work, 1) * (3 * dtype.itemsize if team > 1 else _SCATTERED_BYTES)
    most = max(int(p.device.bandwidth * LONGEST_LAUNCH_SECONDS / cost), p.device.multiprocessors)
    for first in range(0, items, most):
        last = min(first + most, items)
        groups = ceil_div((last - first) * team, local)
        p.launch(kernel, [groups], [local], writes=writes, first_item=first, last_item=last, **arguments)
