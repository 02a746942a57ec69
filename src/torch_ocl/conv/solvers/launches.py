"""Cuts a grid of work-groups into launches that are short enough for a display's watchdog."""

from typing import Any

from torch_ocl.plan import Builder, Kernel


def launch_in_runs(p: Builder, kernel: Kernel, groups: int, items: int, seconds: float, /, **arguments: Any) -> None:
    """The kernel adds `first_work_group` to its group's number."""
    for run in p.device.runs(groups, seconds):
        p.launch(kernel, [len(run)], [items], first_work_group=run.start, **arguments)
