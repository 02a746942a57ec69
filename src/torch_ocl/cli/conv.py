"""`torch-ocl conv`: finds, times and verifies one convolution, given as MIOpenDriver takes it."""

from __future__ import annotations

import argparse
import math
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from torch_ocl.cli import UsageError, conv_operands, miopen_flags, output
from torch_ocl.runtime import devices, environment, settings

if TYPE_CHECKING:
    from torch_ocl.conv import Problem, Solution

ADJUST = "PYTORCH_OCL_DRIVER_WORKSPACE_ADJUST"
TIMING_SECONDS = 2  # for each solver, however many iterations were asked for


def add_parser(subparsers: Any) -> None:
    for name, dtype in {"conv": "fp32", "convfp16": "fp16", "convbfp16": "bf16", "convfp64": "fp64"}.items():
        # No word is an option at this level, so that all reach miopen_flags.
        help = f"find, time and verify one {dtype} convolution, from MIOpenDriver's flags"
        parser = subparsers.add_parser(name, help=help, add_help=False, prefix_chars="\0")
        parser.add_argument("words", nargs="*")
        parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    flags = miopen_flags.parse(arguments.command, arguments.words)
    try:
        problems = miopen_flags.problems(flags)
        _require_memory(problems[0])
        with settings.scoped(precision=flags.precision), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            results = [_solve(problem, flags) for problem in output.progress(problems, "solving", len(problems))]
            if flags.bias and problems[-1].direction != "forward":
                results.append(_solve_bias_gradient(problems[-1], flags))
    except (OSError, ValueError, torch.OutOfMemoryError) as error:
        raise UsageError(str(error)) from None
    messages = list(dict.fromkeys([*flags.warnings, *(str(warning.message) for warning in caught)]))
    for message in messages:
        print(f"note: {message}", file=sys.stderr)
    if flags.json:
        output.print_json({"device": devices.device().hardware.name, "notes": messages, "directions": results})
    else:
        _print(problems[0], results)
    is_right = all(row["is_right"] is not False for result in results for row in result["solvers"])
    return 0 if is_right and all(result["solvers"] for result in results) else 1


def adjusted_workspace(size: int) -> int:
    value = environment.text(ADJUST) or "0"
    if not (value.isascii() and value.isdecimal()):
        raise ValueError(f"{ADJUST} is {value!r}; the choices are 0 (unchanged), 1 (none), 2 to 16 (divide), or bytes")
    number = int(value)
    return size if number == 0 else 0 if number == 1 else size // number if number <= 16 else number


def _require_memory(problem: Problem) -> None:
    if not devices.all_devices():
        raise UsageError(devices.NO_DRIVER)
    device = devices.device().capabilities
    sizes = [math.prod(shape) * problem.dtype.itemsize for shape in (problem.input, problem.weight, problem.output)]
    if max(sizes) > device.largest_buffer or sum(sizes) > device.memory:
        needed, has, largest = map(output.format_bytes, (sum(sizes), device.memory, device.largest_buffer))
        raise UsageError(f"the operands take {needed}; the device has {has}, and at most {largest} for one tensor")


def _solve(problem: Problem, flags: argparse.Namespace) -> dict[str, Any]:
    from torch_ocl import conv
    from torch_ocl.conv import reference

    needed = conv.workspace_size(problem)
    workspace = adjusted_workspace(needed)
    operands = conv_operands.operands(problem, flags)
    bias = conv_operands.bias(problem, flags) if flags.bias and problem.direction == "forward" else None
    found = _solutions(problem, flags, workspace)
    exact = reference.exact(problem, *operands) if flags.verify else None
    if exact is not None and bias is not None:
        exact += bias
    bound = _error_bound(problem.dtype, flags.precision, problem.geometry.depth)
    operands = [_on_device(problem, operand) for operand in operands]
    bias = None if bias is None else bias.to("ocl")
    rows: list[dict[str, Any]] = [
        {"solver": solution.solver, "config": solution.config, "workspace": solution.workspace}
        | {"source": solution.source}
        | _measure(partial(_run, solution, operands, bias), exact, bound, problem.flops, flags.iter)
        for solution in found
    ]
    rows.sort(key=lambda row: row["time_ms"])
    return {"direction": problem.direction, "workspace_size": needed, "workspace": workspace, "solvers": rows}


def _run(solution: Solution, operands: Sequence[torch.Tensor], bias: torch.Tensor | None) -> torch.Tensor:
    result = solution.run(*operands)
    return result if bias is None else result.add_(bias)


def _solve_bias_gradient(problem: Problem, flags: argparse.Namespace) -> dict[str, Any]:
    """It is a plain sum, with no solvers to choose from."""
    grad_output = conv_operands.operands(problem, flags)[problem.direction == "backward_weights"]
    dims, count = (0, *range(2, grad_output.ndim)), grad_output.numel()
    exact = grad_output.sum(dims, dtype=torch.float64) if flags.verify else None
    bound = _error_bound(problem.dtype, "highest", count // problem.output[1])
    row = {"solver": "sum", "config": {}, "workspace": 0, "source": "measured"}
    row |= _measure(partial(_on_device(problem, grad_output).sum, dims), exact, bound, count, flags.iter)
    return {"direction": "backward_bias", "workspace_size": 0, "workspace": 0, "solvers": [row]}


def _on_device(problem: Problem, operand: torch.Tensor) -> torch.Tensor:
    channels_last = {4: torch.channels_last, 5: torch.channels_last_3d}[operand.ndim]
    layout = channels_last if problem.channels_last else torch.contiguous_format
    return operand.contiguous(memory_format=layout).to("ocl")


def _error_bound(dtype: torch.dtype, precision: str, terms: int) -> float:
    from torch_ocl.conv import reference

    # Rounding grows with the root of a sum's length.
    return reference.error_bound(dtype, precision) * math.sqrt(max(1, terms / 16384))


def _measure(
    compute: Callable[[], torch.Tensor], exact: torch.Tensor | None, bound: float, flops: int, iterations: int
) -> dict[str, Any]:
    result = compute()
    error = None if exact is None else _relative_error(result.cpu().double(), exact)
    seconds = _seconds(compute, iterations)
    is_right = None if error is None else error <= bound
    return {"time_ms": 1e3 * seconds, "tflops": flops / seconds / 1e12, "error": error, "is_right": is_right}


def _solutions(problem: Problem, flags: argparse.Namespace, workspace: int) -> list[Solution]:
    from torch_ocl import conv
    from torch_ocl.conv.solvers import SOLVERS

    name = flags.solution.lower()
    if name.startswith("-") and name[1:].isdecimal():
        return conv.find(problem, workspace, exhaustive=bool(flags.search))
    if flags.search:
        flags.warnings.append("--search is ignored with -S, which times nothing to choose")
    if name in (solver.name for solver in SOLVERS):
        if not (named := conv.solutions(problem, workspace, solver=name)):
            flags.warnings.append(f"{name} does not apply to {problem.direction}, or lacks workspace")
        return named
    if name != "0":
        flags.warnings.append(f"there is no solver {flags.solution} here, so immediate mode picks one")
    return conv.solutions(problem, workspace, count=1)


def _relative_error(actual: torch.Tensor, exact: torch.Tensor) -> float:
    return float((actual - exact).norm() / exact.norm().clamp(min=1e-300))


def _seconds(compute: Callable[[], torch.Tensor], iterations: int) -> float:
    def mean_of(runs: int) -> float:
        torch.accelerator.synchronize()
        start = time.perf_counter()
        for _ in range(runs):
            compute()
        torch.accelerator.synchronize()
        return (time.perf_counter() - start) / runs

    once = mean_of(1)
    runs = min(iterations, int(TIMING_SECONDS / once))
    return mean_of(runs) if runs > 1 else once


def _print(problem: Problem, results: list[dict[str, Any]]) -> None:
    input, weight, out = ("x".join(map(str, shape)) for shape in (problem.input, problem.weight, problem.output))
    dtype = str(problem.dtype).removeprefix("torch.")
    print(f"{devices.device().hardware.name}: {dtype}, input {input}, weight {weight}, output {out}")
    for result in results:
        rows = [
            [row["solver"], f"{row['time_ms']:.4g}", f"{row['tflops']:.3g}", output.format_bytes(row["workspace"])]
            + [None if row["error"] is None else f"{row['error']:.1e}{'' if row['is_right'] else ' WRONG'}"]
            + [row["source"], " ".join(f"{name}={value}" for name, value in row["config"].items())]
            for row in result["solvers"]
        ]
        title = f"{result['direction']}, with {result['workspace']} of {result['workspace_size']} bytes of workspace"
        print()
        output.print_table(["solver", "ms", "TFLOP/s", "workspace", "error", "ranked by", "config"], rows, title)
        if not rows:
            print("no solver can run")
