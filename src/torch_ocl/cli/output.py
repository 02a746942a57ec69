"""What the commands print: tables for people, JSON for programs, and progress on standard error."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from rich.console import Console
from rich.table import Table
from rich.text import Text

Item = TypeVar("Item")

_UNLIMITED_WIDTH = 10_000


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None, stderr: bool = False
) -> None:
    """Cells are plain text, never markup. A column of numbers goes to the right; None is blank."""
    cells = [["" if value is None else str(value) for value in row] for row in rows]
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for column, heading in enumerate(headings):
        is_numeric = all(_is_amount(row[column]) for row in cells if row[column])
        table.add_column(Text(heading), justify="right" if is_numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    stream = sys.stderr if stderr else sys.stdout
    # In a pipe or a file each row stays on one line, for grep.
    console = Console(file=stream, width=None if stream.isatty() else _UNLIMITED_WIDTH)
    if title:
        console.print(Text(title, style="bold"))
    console.print(table)


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Yields the items under a progress bar, which shows only on a terminal."""
    from rich.markup import escape
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, escape(description), total, console=console, transient=True, disable=not console.is_terminal)


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def _is_amount(cell: str) -> bool:
    try:
        float(cell.partition(" ")[0].replace(",", "").rstrip("%×"))
    except ValueError:
        return False
    return True
