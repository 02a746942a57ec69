"""Runs cases on `ocl` and on a peer, each in its own process, checks both against float64, and prints the ratios.

The peer is CUDA where there is one, and otherwise torch's CPU. A script lists its cases and calls `main`.
"""

import argparse
import contextlib
import gc
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

SAMPLE = 1 << 18  # elements of a result that are compared
BATCH_SECONDS = 0.02
BATCHES = 5
LONG_SECONDS = 0.5  # a longer call varies little, and is timed only three times
DONE = "measured"


@dataclass
class Workload:
    run: Callable[[], Any]
    result: Callable[[], torch.Tensor] | None = None  # what is checked, if not what `run` returns


@dataclass
class Case:
    name: str
    # Takes the device and `exact`, which asks for the same values computed in float64.
    prepare: Callable[[str, bool], Workload]
    group: str = ""  # the cases of a group are summed up together
    tolerance: float = 1e-4  # on our relative error, unless the peer's is as large
    flops: float = 0
    traffic: float = 0  # bytes, for a case that memory bounds
    precision: str = "highest"  # ours. Below `highest`, CUDA uses TF32 unless `peer_is_strict`
    peer_is_strict: bool = False
    limits: dict[str, Any] = field(default_factory=dict)  # capabilities to mask on our side
    replays: bool = False  # a CUDA graph's pool then counts as the peer's memory
    cudnn_benchmark: bool = True
    warm_ups: int = 0  # further calls before the timing, for work whose sizes change from call to call


def random(*sizes: int, device: str, dtype: torch.dtype = torch.float32, exact: bool = False) -> torch.Tensor:
    """The same values on every side. A pool of prime length is repeated, since the CPU draws numbers slowly."""
    count = math.prod(sizes)
    pool = torch.randn(min(count, 1_000_003)).to(dtype).to(device)
    values = pool.repeat(-(-count // len(pool)))[:count].view(sizes)
    return values.double() if exact else values


def main(cases: Sequence[Case]) -> list[dict[str, Any]]:
    """Returns the rows, of which a side's own process has none."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("names", nargs="*", help="run only the cases whose group and name contain one of these")
    parser.add_argument("--peer", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    parser.add_argument("--profile", action="store_true", help="print where our time goes")
    parser.add_argument("--together", type=int, default=1, help="prepare so many cases at once, then time each alone")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    chosen = [case for case in cases if any(name in f"{case.group} {case.name}" for name in options.names or [""])]
    if options.side:
        _serve(options.side[0], Path(options.side[1]), chosen, options.profile)
        return []
    report: dict[str, Any] = {"torch": torch.__version__, "rows": []}
    for case, sides in _measurements(chosen, options.peer, options.together):
        if not report["rows"]:
            report |= {label: side["hardware"] for label, side in sides.items()}
            _print_heading(report)
        report["rows"].append(_row(case, sides["ocl"], sides["peer"]))
        _print_row(report["rows"][-1])
        if options.json:  # after every case, so that a run cut short keeps its rows
            options.json.write_text(json.dumps(report, indent=1) + "\n")
    _print_groups(report["rows"])
    if not all(row["is_right"] for row in report["rows"]):
        sys.exit("Some results are wrong.")
    return report["rows"]


def seconds_per_call(run: Callable[[], Any], device: str) -> float:
    """The median of several batches of calls, after a warm-up."""

    def timed(calls: int) -> float:
        synchronize(device)
        start = time.perf_counter()
        for _ in range(calls):
            run()
        synchronize(device)
        return (time.perf_counter() - start) / calls

    timed(1)  # it may build kernels, so it says nothing of the call's length
    if (second := timed(1)) > LONG_SECONDS:
        return statistics.median([second, timed(1), timed(1)])
    calls = math.ceil(BATCH_SECONDS / timed(1))
    return statistics.median(timed(calls) for _ in range(BATCHES))


def synchronize(device: str) -> None:
    torch.get_device_module(device).synchronize()


@dataclass
class _Side:
    """A process that measures one case at a time. The sides get ready together, and then take turns to be timed."""

    device: str
    process: subprocess.Popen[str]
    file: Path

    def ask(self, request: object) -> None:
        print(request, file=self.process.stdin, flush=True)

    def wait(self) -> None:
        for line in self.process.stdout or ():
            if line.rstrip() == DONE:
                return
            print(line, end="")
        sys.exit(f"The {self.device} side failed.")

    def measure(self) -> dict[str, Any]:
        self.ask("your turn")
        self.wait()
        return torch.load(self.file)


@contextlib.contextmanager
def _side(device: str) -> Iterator[_Side]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "measurement.pt"
        command = [sys.executable, *sys.argv, "--side", device, str(file)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            yield _Side(device, process, file)


def _measurements(cases: Sequence[Case], peer: str, together: int) -> Iterator[tuple[Case, dict[str, Any]]]:
    with contextlib.ExitStack() as stack:
        pairs = [
            {"peer": stack.enter_context(_side(peer)), "ocl": stack.enter_context(_side("ocl"))}
            for _ in cases[:together]
        ]
        for first in range(0, len(cases), together):
            turns = list(zip(range(first, len(cases)), pairs, strict=False))
            for index, pair in turns:
                for side in pair.values():
                    side.ask(index)
            for _, pair in turns:
                for side in pair.values():
                    side.wait()
            for index, pair in turns:
                yield cases[index], {label: side.measure() for label, side in pair.items()}


def _serve(device: str, file: Path, cases: Sequence[Case], profiles: bool) -> None:
    if device == "ocl":
        from torch_ocl.tuning import doubts  # never in the peer's process, where it would break CUDA's backward

        doubts.SHARE_OF_RUN = 0  # or a figure would depend on how long the run had lasted
    module = torch.get_device_module(device)
    hardware = f"CPU, {torch.get_num_threads()} threads" if device == "cpu" else module.get_device_name()
    for line in sys.stdin:
        case = cases[int(line)]
        with _settings(device, case):
            torch.save(_measure(device, case, profiles) | {"hardware": hardware}, file)
        _free_memory(device)
        print(DONE, flush=True)


def _measure(device: str, case: Case, profiles: bool) -> dict[str, Any]:
    measurement: dict[str, Any] = {"peak_bytes": 0}
    if device != "ocl":
        with torch.backends.cudnn.flags(enabled=True, benchmark=False):
            measurement["exact"] = _sample(_prepare(case, device, exact=True))
        _free_memory(device)
    workload = _prepare(case, device, exact=False)
    if device == "ocl":
        measurement["result"] = _sample(workload)
    _await_turn(device)
    if device != "ocl":  # cuDNN times its algorithms on the first run
        measurement["result"] = _sample(workload)
    for _ in range(case.warm_ups):
        workload.run()
    measurement["seconds"] = seconds_per_call(workload.run, device)
    if device != "cpu":
        torch.get_device_module(device).reset_peak_memory_stats()
        workload.run()
        measurement["peak_bytes"] = torch.get_device_module(device).max_memory_allocated()
    if device == "cuda" and case.replays:
        torch.cuda.empty_cache()
        measurement["peak_bytes"] = max(measurement["peak_bytes"], torch.cuda.memory_reserved())
    if profiles and device == "ocl":
        import torch_ocl

        with torch_ocl.profile() as profile:
            workload.run()
        print(f"{case.group} {case.name}\n{profile}\n", flush=True)
    return measurement


def _free_memory(device: str) -> None:
    gc.collect()
    if device != "cpu":
        torch.get_device_module(device).empty_cache()


def _await_turn(device: str) -> None:
    _free_memory(device)
    synchronize(device)
    print(DONE, flush=True)
    if not sys.stdin.readline():
        sys.exit(1)


def _prepare(case: Case, device: str, exact: bool) -> Workload:
    torch.manual_seed(0)
    return case.prepare(device, exact)


def _sample(workload: Workload) -> torch.Tensor:
    flat = torch.as_tensor((workload.result or workload.run)()).detach().flatten()
    return flat[:: len(flat) // SAMPLE | 1].cpu().double()


@contextlib.contextmanager
def _settings(device: str, case: Case) -> Iterator[None]:
    if device != "ocl":
        uses_tf32 = case.precision != "highest" and not case.peer_is_strict
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = uses_tf32
        torch.backends.cudnn.benchmark = case.cudnn_benchmark
        yield
        return
    from torch_ocl import fallback
    from torch_ocl.runtime.limits import limited

    with torch.backends.ocl.mat_mul_precision(case.precision), limited(**case.limits), fallback.forbid():
        yield


def _row(case: Case, ours: dict[str, Any], peer: dict[str, Any]) -> dict[str, Any]:
    row: dict[str, Any] = {"group": case.group, "name": case.name, "flops": case.flops, "traffic": case.traffic}
    for label, side in (("ocl", ours), ("peer", peer)):
        error = ((side["result"] - peer["exact"]).norm() / peer["exact"].norm()).item()
        row[label] = {"seconds": side["seconds"], "error": error, "peak_bytes": side["peak_bytes"]}
    row["ratio"] = peer["seconds"] / ours["seconds"]
    row["is_right"] = row["ocl"]["error"] <= max(case.tolerance, 2 * row["peer"]["error"])
    return row


def _print_heading(report: dict[str, Any]) -> None:
    print(f"ocl: {report['ocl']}; peer: {report['peer']}; torch {report['torch']}. Pairs are ocl, peer.")
    print(f"{'':52}{'ms':>20}{'speed ratio':>13}{'TFLOP/s or TB/s':>16}{'error':>18}{'peak MB':>14}")


def _print_row(row: dict[str, Any]) -> None:
    sides = row["ocl"], row["peer"]
    times = "".join(f"{side['seconds'] * 1e3:10.4g}" for side in sides)
    work = row["flops"] or row["traffic"]
    rates = "".join(f" {work / side['seconds'] / 1e12:7.3g}" if work else " " * 8 for side in sides)
    errors = "".join(f"{side['error']:9.1e}" for side in sides)
    peaks = "".join(f"{side['peak_bytes'] / 1e6:7.0f}" for side in sides)
    label = f"{row['group']} {row['name']}".strip()
    verdict = "" if row["is_right"] else "  WRONG"
    print(f"{label:52}{times}{row['ratio']:13.2f}{rates}{errors}{peaks}{verdict}", flush=True)


def _print_groups(all_rows: list[dict[str, Any]]) -> None:
    for group in dict.fromkeys(row["group"] for row in all_rows):
        rows = [row for row in all_rows if row["group"] == group]
        if len(rows) > 2:
            ratios = [row["ratio"] for row in rows]
            summed = sum(row["peer"]["seconds"] for row in rows) / sum(row["ocl"]["seconds"] for row in rows)
            mean = statistics.geometric_mean(ratios)
            print(f"{group}: geometric mean {mean:.2f}, lowest {min(ratios):.2f}, in summed time {summed:.2f}")
