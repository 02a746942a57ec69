"""`torch-ocl ops`: how each op is routed."""

import argparse
from collections import Counter
from typing import Any

from torch_ocl.cli import UsageError, output
from torch_ocl.dispatch.explanations import Route, explain, route_of
from torch_ocl.runtime import torch_internals


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("ops", help="show how each op is routed")
    parser.add_argument("name", nargs="?", metavar="NAME", help="one op, such as addmm or aten::add.Tensor")
    output.add_json_flag(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    try:
        routes = _every_route() if arguments.name is None else explain(arguments.name).routes
    except ValueError as error:
        raise UsageError(str(error)) from None
    totals = dict(Counter(route.runs for route in routes).most_common())
    if arguments.json:
        output.print_json({"ops": [_as_json(route) for route in routes], "totals": totals})
    elif arguments.name is not None:
        print(*routes, sep="\n\n")
    else:
        output.print_table(["op", "route", "detail"], [(route.op, route.runs, route.detail) for route in routes])
        print()
        output.print_table(["route", "overloads"], [*totals.items(), ("total", len(routes))])
    return 0


def _every_route() -> list[Route]:
    return [route_of(name) for name in sorted(torch_internals.op_names()) if name.startswith("aten::")]


def _as_json(route: Route) -> dict[str, Any]:
    entries = {key.name: entry for key, entry in route.entries.items()}
    return {"op": route.op, "route": route.runs, "detail": route.detail, "entries": entries}
