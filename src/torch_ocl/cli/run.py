"""`torch-ocl run`: runs a script, then prints what fell back to the CPU."""

import argparse
import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch_ocl.cli import UsageError, output
from torch_ocl.cli.crash_report import crash_report
from torch_ocl.cli.scripts import INTERRUPTED, add_script_arguments, run_script
from torch_ocl.dispatch import Key
from torch_ocl.dispatch.fallback.reports import Report, Row, report
from torch_ocl.dispatch.profile.profiles import Profile, profile
from torch_ocl.runtime import settings

_REFRESH_SECONDS = 1


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("run", help="run a script, then print its fallback report", allow_abbrev=False)
    parser.add_argument("--verify", action="store_true", help="check each op against the CPU")
    parser.add_argument("--profile", action="store_true", help="rank ops and kernels by device time")
    parser.add_argument("--shapes", action="store_true", help="profile, with a row for each set of input shapes")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="profile, and write a Chrome trace")
    output.add_json_flag(parser)
    add_script_arguments(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from torch_ocl.cli import advice

    if arguments.trace and (arguments.trace.is_dir() or not arguments.trace.parent.is_dir()):
        raise UsageError(f"cannot write a trace to {arguments.trace}")
    trace = arguments.trace and arguments.trace.absolute()  # the script may change directory
    profiles = arguments.profile or arguments.shapes or trace
    keys = (Key.VERIFY if arguments.verify else Key.UNDEFINED) | (Key.PROFILE if profiles else Key.UNDEFINED)
    with ExitStack() as stack:
        # For the whole process, so that the script's own threads are covered.
        outer_keys = settings.current().included_keys
        settings.change(included_keys=outer_keys | keys.value)
        stack.callback(settings.change, included_keys=outer_keys)
        fallbacks = stack.enter_context(report())
        _keep_current(stack.enter_context(crash_report()), fallbacks, arguments.json)
        times = stack.enter_context(profile()) if profiles else None
        guesses = stack.enter_context(advice.guesses()) if profiles else []
        status = run_script(arguments)

    if not arguments.json:
        print(*([times.table(arguments.shapes)] if times else []), fallbacks, sep="\n\n", flush=True)
    if times and trace:
        times.export_chrome_trace(trace)
    advised = advice.advice(times.calls, guesses, arguments) if times and status in (0, INTERRUPTED) else None
    if arguments.json:
        print(_as_json(status, fallbacks, times, arguments.shapes, advised))
    elif advised:
        print(f"\n{advised}")
    return status


def _keep_current(set_text: Callable[[str], None], fallbacks: Report, as_json: bool) -> None:
    """A table is too slow to draw at every call, so only an op's first is sure to be in it."""
    drawn_at = 0.0

    def draw(row: Row | None = None) -> None:
        nonlocal drawn_at
        if row is None or row.calls == 1 or time.monotonic() > drawn_at + _REFRESH_SECONDS:
            drawn_at = time.monotonic()
            table = f"\nThe script died. Its last second of calls may be missing here.\n{fallbacks}"
            set_text(_as_json(None, fallbacks) if as_json else table)

    fallbacks.on_record = draw
    draw()


def _as_json(
    status: int | None,
    fallbacks: Report,
    times: Profile | None = None,
    shapes: bool = False,
    advised: str | None = None,
) -> str:
    """On a line of its own, the last, which a reader can tell from the script's own output."""
    summary: dict[str, Any] = {"status": status}
    summary["fallbacks"] = [vars(row) | {"location": row.location} for row in fallbacks.rows]
    if times:
        summary["ops"] = [asdict(row) for row in times.by_op(shapes)]
        summary["kernels"] = [asdict(row) for row in times.by_kernel()]
        summary["advice"] = advised
    return "\n" + json.dumps(summary)
