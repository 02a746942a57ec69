"""How reports and messages show arguments, amounts and tables."""

import io
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import torch

_LIST_ITEMS_SHOWN = 4


def describe_tensors(values: Sequence[Any]) -> str:
    """Such as "float32[2, 3], int64[3]"."""
    return ", ".join(filter(None, map(_describe, values)))


def _describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, list | tuple) and (shown := describe_tensors(value[:_LIST_ITEMS_SHOWN])):
        return f"({shown}, ... {len(value)} in all)" if len(value) > _LIST_ITEMS_SHOWN else f"({shown})"
    return ""


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.3f}"


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A heading that starts with ">" marks a column of numbers."""
    from rich import box  # not at the top, which `import torch_ocl` would wait for
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.ASCII2, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(heading.removeprefix(">"), justify="right" if heading[0] == ">" else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(str(cell)) for cell in row))
    output = io.StringIO()
    # In a log, a folded name or path could not be searched for.
    width = max(100, shutil.get_terminal_size().columns) if sys.stdout and sys.stdout.isatty() else 10_000
    Console(file=output, width=width, color_system=None, force_jupyter=False).print(grid)
    return "\n".join([title, *(line.rstrip() for line in output.getvalue().splitlines())])
