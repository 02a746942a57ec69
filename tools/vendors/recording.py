"""Records the programs that some code would run on the current device, and runs none of them."""

import multiprocessing
import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from torch_ocl.plan import Launch
from torch_ocl.runtime import compiler, devices
from torch_ocl.runtime.parameters import Packer
from torch_ocl.runtime.programs import ProgramCache
from torch_ocl.runtime.templates import ProgramSpec, render

# The first whose pattern is found in "template op".
FAMILIES = {
    "fused": r"^compile/fused/",
    "pointwise": r"^kernels/(pointwise|batch|transpose)",
    "convolution": r"^conv/|^gemm/.* .*convolution",
    "GEMM": r"^gemm/",
    "attention": r"^attention/",
    "FFT": r"^fft/",
    "linear algebra": r"^linalg/",
    "norms": r" .*_norm",
    "softmax": r" .*softmax",
    "other": r"",
}


@dataclass(frozen=True)
class Program:
    family: str
    name: str
    source: str


def programs_for(profile: str) -> list[Program]:
    """Those of all the workloads. A process can plan for one profile only."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_record_for, profile).result()


def _record_for(profile: str) -> list[Program]:
    os.environ[devices.PLAN_FOR] = profile
    from vendors.workloads import WORKLOADS  # diffusers looks at the devices when it is imported

    return record(WORKLOADS)


def record(workloads: Iterable[Callable[[], None]]) -> list[Program]:
    """Plans stay in the core with their kernels left out, so the process is of no other use afterwards."""
    import pyopencl as cl

    device, ops = devices.device(), {}
    empty = cl.Program(device.context, "__kernel void empty(long arguments) {}").build().empty
    make_launch, pack = compiler.core.Launch, Packer.pack

    def recording_pack(launch: Launch, op: str) -> Packer:
        packer = pack(launch, op)
        ops[ProgramSpec.of(launch, packer, device.capabilities)] = op
        return packer

    def empty_launch(*arguments: Any) -> Any:
        *_, allocated, freed = arguments
        return make_launch(empty.int_ptr, [1, 1, 1], [1, 1, 1], [], bytes(8), [], allocated, freed)

    with (
        patch.object(Packer, "pack", recording_pack),
        patch.object(compiler.core, "Launch", empty_launch),
        patch.object(ProgramCache, "kernel_handle", lambda *_, **__: empty.int_ptr),
        patch.object(ProgramCache, "spilled_bytes", lambda *_: 0),
        patch.object(ProgramCache, "pool", None),
        patch.object(torch.Tensor, "__bool__", lambda _: True),  # transformers asks whether nothing is padding
    ):
        for workload in workloads:
            workload()
    sources = {render(spec): (spec.kernel.template, op) for spec, op in reversed(ops.items())}
    return [_program(source, *origin) for source, origin in reversed(sources.items())]


def _program(source: str, template: str, op: str) -> Program:
    family = next(name for name, pattern in FAMILIES.items() if re.search(pattern, f"{template} {op}"))
    return Program(family, f"{Path(template).stem} of {op}", source)
