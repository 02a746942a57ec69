"""Convolution layers of well-known networks, in all three directions, beside cuDNN or torch's CPU.

    python benchmarks/convolution.py layers               # speed, error, workspace and immediate mode
    python benchmarks/convolution.py layers --portable    # with no matrix units and no system db
    python benchmarks/convolution.py first-use            # what Find costs for ResNet-50, from cold caches

Each run starts from an empty find-db of its own. The peer runs in its own process, in strict fp32 and benchmark mode.
"""

import argparse
import contextlib
import functools
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import harness
import torch
from layers import LAYERS, Layer, resnet50

DIRECTIONS = ("forward", "backward_data", "backward_weights")
SAMPLE = 4096  # elements of a result that are compared
BATCH_SECONDS, BATCHES = 0.002, 3


class Case(NamedTuple):
    layer: Layer
    dtype: torch.dtype
    direction: str
    batch: int
    channels_last: bool

    @property
    def name(self) -> str:
        return f"{LAYERS[self.layer]} {self.layer} {self.direction}"

    @property
    def key(self) -> str:
        return f"{self.name} {self.dtype} {self.batch} {self.channels_last}"

    @property
    def options(self) -> dict[str, Any]:
        """In the order of `torch.convolution`."""
        layer, rank = self.layer, len(self.layer.size)
        spatial = {"stride": (layer.stride,) * rank, "padding": layer.padding * (rank // len(layer.padding))}
        spatial |= {"dilation": (layer.dilation,) * rank}
        return spatial | {"transposed": layer.transposed, "output_padding": (0,) * rank, "groups": layer.groups}

    @property
    def sizes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        layer = self.layer
        first, second = (layer.channels, layer.filters) if layer.transposed else (layer.filters, layer.channels)
        input = (math.ceil(self.batch * layer.share), layer.channels, *layer.size)
        return input, (first, second // layer.groups, *layer.taps)

    def problem(self) -> Any:
        from torch_ocl import conv

        layout = {"channels_last": self.channels_last and len(self.layer.size) > 1, "direction": self.direction}
        return conv.Problem(*self.sizes, **self.options, dtype=self.dtype, **layout)

    def run(self, input: torch.Tensor, weight: torch.Tensor, grad_output: torch.Tensor) -> torch.Tensor:
        if self.direction == "forward":
            return torch.convolution(input, weight, None, *self.options.values())
        mask = [self.direction == "backward_data", self.direction == "backward_weights", False]
        gradients = torch.ops.aten.convolution_backward.default(
            grad_output, input, weight, None, *self.options.values(), mask
        )
        return gradients[mask.index(True)]


def cases_of(layers: Any, options: argparse.Namespace) -> list[Case]:
    dtypes = [getattr(torch, name) for name in options.dtypes.split(",")]
    product = itertools.product(dtypes, layers, DIRECTIONS)
    cases = (Case(layer, dtype, direction, options.batch, options.channels_last) for dtype, layer, direction in product)
    return [case for case in cases if any(name in case.name for name in options.only or [""])]


def with_operands(cases: list[Case], device: str) -> Iterator[tuple[Case, list[torch.Tensor]]]:
    """The same values on every side, shared by a layer's three directions."""
    for _, group in itertools.groupby(cases, lambda case: (case.layer, case.dtype)):
        first, *rest = group
        torch.manual_seed(0)
        input, weight = (harness.random(*sizes, device=device, dtype=first.dtype) for sizes in first.sizes)
        output = torch.convolution(input[:0], weight, None, *first.options.values()).shape[1:]
        operands = [input, weight, harness.random(len(input), *output, device=device, dtype=first.dtype)]
        if first.channels_last and input.ndim > 3:
            operands = [operand.movedim(1, -1).contiguous().movedim(-1, 1) for operand in operands]
        for case in (first, *rest):
            yield case, operands


def sample(result: torch.Tensor) -> torch.Tensor:
    return result.flatten()[:: result.numel() // SAMPLE | 1].contiguous().cpu().double()


def milliseconds(run: Callable[[], Any], device: str) -> float:
    """The best of a few short batches, after a warm-up."""

    def timed(calls: int) -> float:
        harness.synchronize(device)
        start = time.perf_counter()
        for _ in range(calls):
            run()
        harness.synchronize(device)
        return (time.perf_counter() - start) / calls

    timed(1)
    calls = math.ceil(BATCH_SECONDS / timed(1))
    return 1e3 * min(timed(calls) for _ in range(BATCHES))


def measure_peer(options: argparse.Namespace) -> None:
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    measured = torch.load(options.peer_file) if options.peer_file.exists() else {}
    missing = [case for case in cases_of(LAYERS, options) if case.key not in measured]
    for case, operands in with_operands(missing, options.peer):
        with torch.backends.cudnn.flags(enabled=False):  # it would search for float64 too
            exact = sample(case.run(*(operand.double() for operand in operands)))
        measured[case.key] = milliseconds(functools.partial(case.run, *operands), options.peer), exact
    torch.save(measured, options.peer_file)


def measure_ours(cases: list[Case], peer: dict[str, Any], exhaustive: bool) -> Iterator[dict[str, Any]]:
    from torch_ocl import conv
    from torch_ocl.conv.reference import error_bound

    guesses = {case: conv.solutions(case.problem(), count=1)[0] for case in cases}  # while the db is empty
    for case, (input, weight, grad_output) in with_operands(cases, "ocl"):
        problem, (peer_ms, exact) = case.problem(), peer[case.key]
        size = conv.workspace_size(problem)
        zero, half, full = (conv.find(problem, limit, exhaustive=exhaustive) for limit in (0, size // 2, size))
        read = {"forward": (input, weight), "backward_data": (grad_output, weight)}.get(
            case.direction, (input, grad_output)
        )
        errors = {
            solution.solver: float((sample(solution.run(*read)) - exact).norm() / exact.norm()) for solution in full
        }
        bound = error_bound(case.dtype, "highest") * math.sqrt(max(1, problem.geometry.depth / 16384))
        guess = guesses[case]
        yield {
            "name": case.name,
            "dtype": str(case.dtype).removeprefix("torch."),
            "direction": case.direction,
            "solver": full[0].solver,
            "ms": milliseconds(functools.partial(case.run, input, weight, grad_output), "ocl"),
            "peer_ms": peer_ms,
            "full_ms": full[0].time_ms,
            "half_ms": half[0].time_ms,
            "zero_ms": zero[0].time_ms,
            "immediate_ms": time_of(guess),
            "immediate_solver": guess.solver,
            "immediate_source": guess.source,
            "errors": errors,
            "is_right": all(error <= bound for error in errors.values()),
        }


def time_of(solution: Any) -> float:
    """What Find measured for this very config, which it now times if it had not."""
    from torch_ocl.tuning import problem_list, user_db
    from torch_ocl.tuning.search import Search

    task = problem_list.task_of(solution.problem.geometry.key)
    configs = task.configs.items()
    candidate = next(
        offered for offered, config in configs if (offered.solver, config) == (solution.solver, solution.config)
    )
    record = user_db.current().get(task.key)  # None where Find answered from the system db
    search = Search(task, record.timings if record else (), exhaustive=True, affordable_ms=math.inf)
    search.run([candidate])
    return search.timings[candidate].time_ms


def compare(options: argparse.Namespace, folder: Path) -> None:
    if options.portable:
        os.environ |= {"PYTORCH_OCL_LIMITS": "matrix_units=none", "PYTORCH_OCL_SYSTEM_DB_DIR": str(folder / "none")}
    peer_file = options.peer_file or folder / "peer.pt"
    command = [sys.executable, __file__, "peer", *sys.argv[2:], f"--peer-file={peer_file}"]
    start = time.perf_counter()
    with subprocess.Popen(command) as peer:
        from torch_ocl import conv, fallback
        from torch_ocl.tuning import prebuild, problem_list, search, survey

        if options.peer == "cpu":  # building would take its cores
            peer.wait()
        cases = cases_of(LAYERS, options)
        tasks = (problem_list.task_of(case.problem().geometry.key) for case in cases)
        prebuild.prebuild(survey.plans_of(search.Search(task, (), options.exhaustive) for task in tasks))
    if peer.returncode:
        sys.exit("The peer failed.")
    warnings.simplefilter("ignore", conv.WorkspaceWarning)
    print(f"The peer and our builds took {time.perf_counter() - start:.0f} s.", file=sys.stderr)
    rows = []
    with fallback.forbid(), contextlib.suppress(KeyboardInterrupt):  # Ctrl-C reports on the cases so far
        for row in measure_ours(cases, torch.load(peer_file), options.exhaustive):
            rows.append(row)
            print(f"{len(rows)} of {len(cases)}", end="\r", file=sys.stderr)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1) + "\n")
    print(f"ocl: {torch.ocl.get_device_name()}; peer: {options.peer}; torch {torch.__version__}; batch {options.batch}")
    report(rows, options.worst)
    if len(rows) < len(cases):
        print(f"\nCUT SHORT after {len(rows)} of {len(cases)} cases.")
    if wrong := [row for row in rows if not row["is_right"]]:
        sys.exit("\n".join(f"WRONG: {row['name']} {row['dtype']} {row['errors']}" for row in wrong))


def report(rows: list[dict[str, Any]], worst: int) -> None:
    print("Summed times. The last three columns are speeds, relative to Find with all the workspace it asks for.")
    print(f"{'':26}{'layers':>7}{'ms':>10}{'peer ms':>10}{'ratio':>8}{'half':>8}{'zero':>8}{'immediate':>11}")
    for dtype, direction in itertools.product(dict.fromkeys(row["dtype"] for row in rows), (*DIRECTIONS, "all")):
        if group := [row for row in rows if row["dtype"] == dtype and direction in (row["direction"], "all")]:
            total = {name: sum(row[name] for row in group) for name in group[0] if name.endswith("ms")}
            half, zero, guess = (total["full_ms"] / total[f"{name}_ms"] for name in ("half", "zero", "immediate"))
            times = f"{total['ms']:10.2f}{total['peer_ms']:10.2f}{total['peer_ms'] / total['ms']:8.2f}"
            print(f"{dtype + ' ' + direction:26}{len(group):7}{times}{half:8.2f}{zero:8.2f}{guess:11.2f}")
    print(f"Immediate mode drew on: {', '.join(sorted({row['immediate_source'] for row in rows}))}")

    print(f"\n{'':26}{'checked':>8}{'fastest':>8}{'worst error':>13}")
    for dtype, solver in sorted({(row["dtype"], solver) for row in rows for solver in row["errors"]}):
        group = [row for row in rows if row["dtype"] == dtype and solver in row["errors"]]
        wins, error = sum(row["solver"] == solver for row in group), max(row["errors"][solver] for row in group)
        print(f"{dtype + ' ' + solver:26}{len(group):8}{wins:8}{error:13.1e}")

    print(f"\n{'Most time lost to the peer':80}{'ms':>9}{'peer ms':>9}")
    for row in sorted(rows, key=lambda row: row["peer_ms"] - row["ms"])[:worst]:
        print(f"{row['name'] + ' ' + row['dtype']:66}{row['solver']:14}{row['ms']:9.3f}{row['peer_ms']:9.3f}")


def find_resnet(options: argparse.Namespace) -> None:
    """Prints the seconds that Find takes, and the summed time of its winners."""
    from torch_ocl import conv

    warnings.simplefilter("ignore", conv.WorkspaceWarning)
    problems = [case.problem() for case in cases_of(resnet50(), options) if case.dtype == torch.float32]
    torch.empty(1, device="ocl")
    for problem in problems if options.zero_first else ():
        conv.find(problem, workspace=0)
    start = time.perf_counter()
    total_ms = sum(conv.find(problem, count=1)[0].time_ms for problem in problems)
    print(f"{time.perf_counter() - start:8.2f}{total_ms:18.2f}")


def first_use(folder: Path) -> None:
    from torch_ocl.runtime import cache

    (folder / "core").symlink_to(cache.root() / "core", target_is_directory=True)
    cold = {"PYTORCH_OCL_CACHE_DIR": folder, "CUDA_CACHE_PATH": folder / "nvidia", "POCL_CACHE_DIR": folder / "pocl"}
    print(f"{'Find for ResNet-50, in fp32':40}{'seconds':>8}{'winners, total ms':>18}")
    for label, db, flags in (
        ("first process", "clean", []),
        ("second process", "clean", []),
        ("another db, after a search with 0 bytes", "limited", ["--zero-first"]),
    ):
        variables = {name: str(path) for name, path in (cold | {"PYTORCH_OCL_DB_DIR": folder / db}).items()}
        command = [sys.executable, __file__, "find-resnet", *sys.argv[2:], *flags]
        figures = subprocess.check_output(command, env=os.environ | variables, text=True)
        print(f"{label:40}{figures}", end="", flush=True)


def main() -> None:
    has_cuda = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["layers", "first-use", "peer", "find-resnet"], metavar="{layers,first-use}")
    parser.add_argument("--only", action="append", metavar="TEXT", help="only cases whose name contains this")
    parser.add_argument("--peer", choices=["cuda", "cpu"], default="cuda" if has_cuda else "cpu")
    parser.add_argument("--batch", type=int, default=64 if has_cuda else 2)
    parser.add_argument("--dtypes", default="float32,float16" if has_cuda else "float32")
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--portable", action="store_true", help="mask matrix units, and hide the system db")
    parser.add_argument("--exhaustive", action="store_true", help="time every config of every solver")
    parser.add_argument("--peer-file", type=Path, help="keeps the peer's results from one run to the next")
    parser.add_argument("--worst", type=int, default=10, help="how many of the weakest cases to list")
    parser.add_argument("--json", type=Path, help="also write every case here")
    parser.add_argument("--zero-first", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part in ("peer", "find-resnet"):
        (measure_peer if options.part == "peer" else find_resnet)(options)
        return
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PYTORCH_OCL_DB_DIR"] = folder
        if options.part == "layers":
            compare(options, Path(folder))
        else:
            first_use(Path(folder))


if __name__ == "__main__":
    main()
