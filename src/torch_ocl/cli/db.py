"""`torch-ocl db`: lists, exports, imports and clears the find-db, and builds a system db."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_ocl.cli import UsageError, output

if TYPE_CHECKING:
    from torch_ocl.tuning.records import Record

Action = Callable[[argparse.Namespace], dict[str, Any] | None]


def add_parser(subparsers: Any) -> None:
    actions = subparsers.add_parser("db", help="list, export, import or clear the find-db").add_subparsers(
        required=True, metavar="ACTION"
    )

    def add(name: str, action: Action, help: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = actions.add_parser(name, help=help, description=help)
        parser.set_defaults(run=run, action=action)
        output.add_json_flag(parser)
        return parser

    listing = add("list", _list, "show each problem's fastest solver")
    listing.add_argument("--system", action="store_true", help="the db that ships with the package")
    export = add("export", _export, "write the records as text")
    export.add_argument("file", nargs="?", metavar="FILE", help="by default, standard output")
    add("import", _import, "merge an export; its rankings win").add_argument("file", type=Path, metavar="FILE")
    for parser in (listing, export, add("clear", _clear, "delete records")):
        parser.add_argument("--match", default="", metavar="TEXT", help="only those with this in their key")
    build = add("build", _build, "time a list of problems, and add them to this device's system db")
    build.add_argument("problems", metavar="FILE", help="one problem's key on each line; - is standard input")
    build.add_argument("--output", type=Path, metavar="FOLDER", help="by default, the system db in use")
    build.add_argument("--exhaustive", action="store_true", help="time every config of every solver")
    build.add_argument("--seconds", type=float, default=math.inf, help="stop early; another run goes on from there")


def run(arguments: argparse.Namespace) -> int:
    try:
        summary = arguments.action(arguments)
    except BrokenPipeError:
        raise
    except (OSError, ValueError) as error:
        raise UsageError(str(error)) from None
    if summary and arguments.json:
        output.print_json(summary)
    elif summary:
        print(f"{summary['records']} record(s) {summary['were']}: {summary['path']}")
    return 0


def _matching(arguments: argparse.Namespace, system: bool = False) -> list[Record]:
    from torch_ocl.tuning import system_db, user_db

    stored = system_db.everything() if system else user_db.current().everything()
    return [record for record in stored if arguments.match.lower() in " ".join(record.key).lower()]


def _list(arguments: argparse.Namespace) -> None:
    from torch_ocl.tuning import system_db, user_db

    stored = _matching(arguments, arguments.system)
    if arguments.json:
        output.print_json([_as_json(record) for record in stored])
        return
    print(f"{len(stored)} record(s) in {system_db.folder() if arguments.system else user_db.current().path}")
    for device in dict.fromkeys(record.key[:2] for record in stored):
        rows = [_as_row(record) for record in stored if record.key[:2] == device]
        print()
        output.print_table(["problem", "precision", "fastest", "ms", "workspace"], rows, title=", ".join(device))


def _as_json(record: Record) -> dict[str, Any]:
    ranking = record.ranking and [timing._asdict() for timing in record.ranking.timings]
    return record.key._asdict() | {"ranking": ranking, "timings": [timing._asdict() for timing in record.timings]}


def _as_row(record: Record) -> list[Any]:
    if not record.ranking or not record.ranking.timings:
        return [record.problem, record.precision, f"no ranking; {len(record.timings)} timing(s)", None, None]
    best = record.ranking.timings[0]
    return [record.problem, record.precision, best.solver, best.time_ms, output.format_bytes(best.workspace)]


def _export(arguments: argparse.Namespace) -> dict[str, Any] | None:
    from torch_ocl.tuning import archive, user_db

    stored = _matching(arguments)
    if arguments.file in (None, "-"):
        sys.stdout.write(archive.dumps(stored))
        return None
    path = Path(arguments.file).resolve()
    if path == user_db.current().path.resolve():
        raise UsageError(f"{path} is the find-db itself")
    archive.write(path, stored)
    return {"records": len(stored), "were": "exported", "path": path}


def _import(arguments: argparse.Namespace) -> dict[str, Any]:
    from torch_ocl.tuning import archive, user_db

    db = user_db.current()
    return {"records": db.merge(archive.read(arguments.file)), "were": "imported", "path": db.path}


def _clear(arguments: argparse.Namespace) -> dict[str, Any]:
    from torch_ocl.tuning import user_db

    db, keys = user_db.current(), [record.key for record in _matching(arguments)]
    db.delete(keys)
    return {"records": len(keys), "were": "deleted", "path": db.path}


def _build(arguments: argparse.Namespace) -> dict[str, Any]:
    from torch_ocl.runtime import devices, environment
    from torch_ocl.tuning import archive, controls, modes, problem_list, records, survey, system_db

    if environment.text(controls.ONLY_SOLVER):
        raise UsageError(f"a system db ranks every solver; unset {controls.ONLY_SOLVER}")
    is_piped = arguments.problems == "-"
    data = sys.stdin.buffer.read() if is_piped else Path(arguments.problems).read_bytes()
    name = "standard input" if is_piped else arguments.problems
    try:
        tasks = problem_list.read_tasks(data.decode("utf-8-sig").splitlines(), name)
    except UnicodeDecodeError:
        raise UsageError(f"{name} is not UTF-8 text; save it as UTF-8") from None
    device = devices.device().capabilities
    path = (arguments.output or system_db.folder()) / system_db.file_name(device)
    path.parent.mkdir(parents=True, exist_ok=True)
    kept = records.by_key(archive.read(path) if path.exists() else [])
    missing = [task for task in tasks if not modes.is_current(task, kept.get(task.key))]
    tasks.clear()
    added = 0
    try:
        found = survey.survey(missing, arguments.exhaustive, arguments.seconds)
        for record in output.progress(found, "timing", len(missing)):
            kept[record.key] = record
            added += 1
    finally:
        if added:
            archive.write(path, kept.values())
    return {"records": added, "were": f"added, of {len(missing)} missing", "path": path}
