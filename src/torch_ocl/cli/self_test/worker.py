"""Runs families on a device, compares each with float64 on the CPU, and prints a line for each."""

import faulthandler
import json
import math
import sys
import time
from dataclasses import asdict

import torch

from torch_ocl import fallback
from torch_ocl.cli.self_test import MARK, Outcome
from torch_ocl.cli.self_test.families import FAMILIES, Family


def check(name: str, device: torch.device) -> Outcome:
    family, start = FAMILIES[name], time.perf_counter()
    try:
        exact = _results(family, torch.device("cpu"), torch.float64)
        with fallback.forbid():
            actual = _results(family, device, family.dtype)
        errors = [_relative_error(*pair) for pair in zip(actual, exact, strict=True)]
    except Exception as error:  # whatever it is belongs in the report
        return Outcome(name, "error", time.perf_counter() - start, f"{type(error).__name__}: {error}"[:1500])
    seconds, worst = time.perf_counter() - start, max(errors)
    if worst <= family.allowed:
        return Outcome(name, "ok", seconds, "", worst, family.allowed)
    detail = f"the errors of its results, then its gradients, are {', '.join(f'{error:.1e}' for error in errors)}"
    return Outcome(name, "wrong", seconds, detail, worst if math.isfinite(worst) else None, family.allowed)


def _results(family: Family, device: torch.device, dtype: torch.dtype) -> list[torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    torch.manual_seed(0)

    def draw(shape: tuple[int, ...]) -> torch.Tensor:
        return torch.randn(shape, generator=generator).to(family.dtype).to(dtype).to(device)

    inputs = [draw(shape).requires_grad_(family.has_gradients) for shape in family.shapes]
    results = list(family.function(*inputs))
    if differentiable := [result for result in results if result.requires_grad]:
        results += torch.autograd.grad(differentiable, inputs, [draw(result.shape) for result in differentiable])
    return [result.detach().cpu().double() for result in results]


def _relative_error(actual: torch.Tensor, exact: torch.Tensor) -> float:
    error = ((actual - exact).norm() / exact.norm()).item() if actual.shape == exact.shape else math.inf
    return math.inf if math.isnan(error) else error


if __name__ == "__main__":
    faulthandler.enable()
    index, *names = sys.argv[1:]
    for name in names:
        print(MARK + json.dumps(asdict(check(name, torch.device("ocl", int(index))))), flush=True)
