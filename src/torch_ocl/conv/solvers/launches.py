"""Cuts a grid of work-groups into launches that are short enough for a display's watchdog."""

from typing import Any

from torch_ocl.plan import Builder, Kernel
from torch_ocl.plan.capabilities import LONGEST_LAUNCH_SECONDS
from torch_ocl.plan.layout import ceil_div


def launch_in_runs(p: Builder, kernel: Kernel, groups: int, items: int, seconds: float, /, **arguments: Any) -> None:
    """The kernel adds `first_work_group` to its group's number."""
    run = max(p.device.multiprocessors, ceil_div(groups, 1 + int(seconds / LONGEST_LAUNCH_SECONDS)))
    for first in range(0, groups, run):
        p.launch(kernel, [min(run, groups - first)], [items], first_work_group=first, **arguments)
