"""`torch-ocl devices`: lists the devices, says what is missing, and with --check or --bench tests one."""

import argparse
import os
import platform
import re
from dataclasses import asdict
from typing import Any

import torch

from torch_ocl.cli import UsageError, bench, output, release
from torch_ocl.runtime import devices, drivers
from torch_ocl.targets.advice import advice

_VARIABLES = ("PYTORCH_OCL_", "PYTORCH_ENABLE_OCL_", "RUSTICL_", "POCL_", "OCL_ICD_")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("devices", help="list the devices, or say which driver is missing")
    parser.add_argument(
        "--check",
        nargs="*",
        metavar="FAMILY",
        help="test each kernel family, or only these, and print a report for a bug ticket",
    )
    parser.add_argument(
        "--bench", action="store_true", help="time memory, arithmetic and each solver, and print a report to send us"
    )
    add_device_option(parser, "the device to check or time")
    output.add_json_flag(parser)
    parser.set_defaults(run=run)


def add_device_option(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--device", default="0", metavar="INDEX", help=f"{purpose} (default: 0, the best)")


def chosen_device(arguments: argparse.Namespace) -> devices.Device:
    index = arguments.device.removeprefix("ocl:")
    if not index.isdecimal():
        raise UsageError(f"--device takes an index, such as 0 or ocl:1, not {arguments.device!r}")
    try:
        return devices.device(int(index))
    except (RuntimeError, ValueError) as error:
        raise UsageError(error) from None


def run(arguments: argparse.Namespace) -> int:
    report = _inventory()
    if arguments.check is not None and report["devices"]:
        from torch_ocl.cli.self_test import check_device

        index = chosen_device(arguments).index
        outcomes = [asdict(outcome) for outcome in check_device(index, arguments.check)]
        report |= {"software": _software(), "checked": f"ocl:{index}", "checks": outcomes}
    if arguments.bench and report["devices"]:
        report |= {"software": _software(), "bench": bench.bench(chosen_device(arguments))}
    output.print_json(report) if arguments.json else _print(report)
    has_failed = any(check["result"] != "ok" for check in report.get("checks", []))
    return int(not report["devices"] or has_failed or "bench" in report and bench.has_failed(report["bench"]))


def _inventory() -> dict[str, Any]:
    try:
        found = devices.all_devices()
    except ValueError as error:  # a bad environment variable
        raise UsageError(error) from None
    installed = drivers.survey()
    offered = [device for _, listed in installed for device in listed]
    usable = [device for device in offered if not drivers.why_unusable(device)]
    gpu_makers = {device.vendor_id for device in usable if not drivers.is_cpu(device)}
    return {
        "devices": [{"device": f"ocl:{device.index}", **asdict(device.capabilities)} for device in found],
        "unused": [
            {"name": device.name.strip(), "driver": device.platform.name.strip(), "reason": reason}
            for device in offered
            if (reason := _why_unused(device, offered, found))
        ],
        "advice": advice([driver.name for driver, _ in installed], gpu_makers, bool(usable)),
    }


def _why_unused(device: Any, offered: list[Any], found: list[devices.Device]) -> str | None:
    if any(device == used.handle for used in found):
        return None
    if device in drivers.candidates(offered):
        return f"{drivers.VISIBLE} leaves it out"
    return drivers.why_unusable(device) or "another driver offers the same hardware"


def _software() -> dict[str, str]:
    import pyopencl

    return {
        "torch-ocl": release(),
        "torch": torch.__version__,
        "pyopencl": pyopencl.VERSION_TEXT,
        "python": platform.python_version(),
        "system": platform.platform(),
    } | {name: _without_path(name, value) for name, value in sorted(os.environ.items()) if name.startswith(_VARIABLES)}


def _without_path(name: str, value: str) -> str:
    """A report is meant for others, and a path may name its user or their work."""
    return "(a path)" if name.endswith("_DIR") or re.search(r"[/\\~]", value) else value


def _print(report: dict[str, Any]) -> None:
    if report["devices"]:
        headings = ("device", "name", "kind", "driver", "units", "memory", "largest tensor", "fp64", "matrix units")
        output.print_table(headings, map(_row, report["devices"]))
    else:
        print("No OpenCL device was found.")
    for unused in report["unused"]:
        print(f"Not used: {unused['name']} ({unused['driver']}), because {unused['reason']}.")
    if report["advice"]:
        print("", *report["advice"], sep="\n")
    if "software" in report:
        print()
        output.print_table(("", ""), report["software"].items())
    if "checks" in report:
        _print_checks(report)
    if "bench" in report:
        print()
        bench.print_report(report["bench"])


def _row(device: dict[str, Any]) -> list[Any]:
    return [
        *(device[field] for field in ("device", "name", "kind", "driver", "compute_units")),
        *(output.format_bytes(device[field]) for field in ("memory", "largest_buffer")),
        "yes" if device["fp64"] else "no",
        device["matrix_units"],
    ]


def _print_checks(report: dict[str, Any]) -> None:
    checks = report["checks"]
    print()
    output.print_table(
        ("family", "result", "error", "allowed", "seconds"),
        (
            [check["family"], check["result"]]
            + [None if check[field] is None else f"{check[field]:.1e}" for field in ("error", "allowed")]
            + [f"{check['seconds']:.1f}"]
            for check in checks
        ),
    )
    failed = [check for check in checks if check["result"] != "ok"]
    for check in failed:
        print(f"\n{check['family']}: {check['detail']}")
    print(f"\n{len(checks) - len(failed)} of {len(checks)} families passed on {report['checked']}.")
