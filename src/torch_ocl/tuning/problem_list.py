"""Reads the list that `torch-ocl db build` takes: one problem's key on each line."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import torch

from torch_ocl.plan.settings import Precision
from torch_ocl.runtime import devices, environment
from torch_ocl.tuning.problem import parse
from torch_ocl.tuning.task import Task

LONGEST_LINE = 1000


def read_tasks(lines: Iterable[str], name: str) -> list[Task]:
    """A list's problems, each once. `#` starts a comment. A bad line raises ValueError, with its number."""
    tasks = {}
    for number, line in enumerate(lines, 1):
        # Lists that were joined have a byte order mark at each seam.
        if key := line.removeprefix("\ufeff").partition("#")[0].strip():
            try:
                task = task_of(key)
            except ValueError as error:
                raise ValueError(f"{name}, line {number}: {error}") from None
            tasks[task.key] = task
    return list(tasks.values())


def task_of(line: str) -> Task:
    """From a problem's key, which may end in `precision=LEVEL`."""
    if len(line) > LONGEST_LINE:
        raise ValueError(f"it has {len(line):,} characters, and a problem at most {LONGEST_LINE:,}")
    key, _, level = " ".join(line.lower().split()).partition(" precision=")
    problem, solvers = parse(key)
    if level == "native" and problem.dtype != torch.float32:  # as `db list` prints it
        level = "highest"
    level = environment.match("precision", level or "highest", ("default", "high", "highest"))
    p = devices.device().builder()
    p.settings = replace(p.settings, precision=cast(Precision, level))
    if problem.dtype not in (torch.float16, torch.bfloat16, torch.float32, p.device.widest_float):
        raise ValueError(f"Find cannot time {problem.dtype} on this device")
    sizes = [tensor.numel * tensor.dtype.itemsize for tensor in problem.scratch().tensors]
    if max(sizes) > p.device.largest_buffer or sum(sizes) > p.device.memory:
        raise ValueError("its operands are larger than this device's memory allows")
    task = Task(p, problem, solvers, devices.free_memory(devices.device().index) // 2)
    if not task.candidates:
        raise ValueError("no solver applies to it on this device")
    return task
