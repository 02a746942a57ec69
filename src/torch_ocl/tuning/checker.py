"""Scratch operands with known values, and the check of a candidate's result on them.

No slow reference kernel runs. The first result is checked at a few elements, in float64 on the host. Each later one
is compared with it in full on the device, and the host settles any element on which they disagree.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torch_ocl.kernels.copy import fill
from torch_ocl.plan import Builder, Kernel, View
from torch_ocl.plan.specs import Memory
from torch_ocl.runtime import devices
from torch_ocl.runtime.fitting import fit
from torch_ocl.tuning.problem import Indices
from torch_ocl.tuning.task import Task

SAMPLES, SAMPLED_TERMS = 6, 1 << 17
# Of a typical element. They catch a fault, or one bf16 pass in place of several, and leave room for any rounding.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 8e-2}
ONE_PASS_TOLERANCE = 8e-2


class WrongResult(Exception):
    pass


class Checker:
    def __init__(self, task: Task) -> None:
        self._task, self._scratch = task, task.scratch
        self._device = devices.device(task.device_index)
        self.tensors = list(map(self._allocate, self._scratch.tensors))
        self._trusted: torch.Tensor | None = None
        self._spare = self._allocate(self._scratch.result)
        tolerance = TOLERANCES[task.problem.dtype]
        if task.problem.dtype == torch.float32 and task.settings.precision == "default":
            tolerance = ONE_PASS_TOLERANCE
        self._tolerance = tolerance * task.problem.magnitude
        self._exact: dict[int, float] = {}
        self._compile(self._plan_noise)(self.tensors)
        self._poison, self._compare = self._compile(self._plan_poison), self._compile(self._plan_comparison)

    def check(self, run: Callable[[], object]) -> bool:
        """Raises WrongResult. Returns False if this result shows that all the earlier ones were wrong."""
        self._poison(self.tensors)
        run()
        result, trusted = self.tensors[2], self._trusted
        disputed = self._disagreement(result, result if trusted is None else trusted)
        if trusted is not None and disputed is None:
            return True
        for offset in [disputed] if disputed is not None else []:
            self._require_right(result, offset)
        if trusted is not None and disputed is not None and self._is_right(trusted, disputed):
            return True
        if trusted is not None and (unwritten := self._disagreement(result, result)) is not None:
            self._require_right(result, unwritten)
        for offset in self._samples():
            self._require_right(result, offset)
        self._trusted, self.tensors[2] = result, self._spare if trusted is None else trusted
        return trusted is None

    def _samples(self) -> list[int]:
        size = self._scratch.result.numel
        count = max(2, min(SAMPLES, SAMPLED_TERMS // max(self._task.problem.depth, 1)))
        return [size - 1, *(int(size * (0.618034 * step % 1)) for step in range(1, count)), *self._exact]

    def _disagreement(self, result: torch.Tensor, trusted: torch.Tensor) -> int | None:
        offset = int(self._compare([*self.tensors[:2], result, trusted])[0].cpu())
        return None if offset < 0 else offset

    def _require_right(self, result: torch.Tensor, offset: int) -> None:
        if not self._is_right(result, offset):
            raise WrongResult(f"it gave {self._read(result, offset):.6g} in place of {self._exact[offset]:.6g}")

    def _is_right(self, result: torch.Tensor, offset: int) -> bool:
        if offset not in self._exact:
            spec = self._scratch.result
            index = tuple(offset // max(step, 1) % size for size, step in zip(spec.sizes, spec.strides, strict=True))
            self._exact[offset] = self._task.problem.exact(index, _noise)
        # Half the tolerance: of two results that disagree, one at least is wrong.
        return abs(self._read(result, offset) - self._exact[offset]) <= self._tolerance / 2

    def _read(self, result: torch.Tensor, offset: int) -> float:
        return float(result.narrow(0, _lead(self._scratch.result) + offset, 1).cpu())

    def _allocate(self, spec: View) -> torch.Tensor:
        return torch.empty(_lead(spec) + spec.span, dtype=spec.dtype, device=torch.device("ocl", self._device.index))

    def _compile(self, planner: Callable[[Builder], Any]) -> Callable[[list[torch.Tensor]], Any]:
        plan = fit(lambda p: p.finish(planner(p)), self._device, "Find").compiled
        index = self._device.index  # a cycle through `self` would keep the operands until the collector runs
        return lambda tensors: plan.run(index, tensors, [], None)

    def _plan_noise(self, p: Builder) -> None:
        for spec in (self._scratch.left, self._scratch.right, *self._scratch.others):
            kernel = Kernel("tuning/noise.cl", digits=_digits(spec.dtype))
            p.launch_each(kernel, spec.span, out=_flat(spec, spec.memory.slot), stream=spec.memory.slot)

    def _plan_poison(self, p: Builder) -> None:
        fill(p, _flat(self._scratch.result, 2), math.nan)

    def _plan_comparison(self, p: Builder) -> View:
        result, trusted = _flat(self._scratch.result, 2), _flat(self._scratch.result, 3)
        report = fill(p, p.empty((1,), torch.int64), -1)
        kernel = Kernel("tuning/disagreement.cl")
        p.launch_each(
            kernel,
            result.numel,
            writes=["report"],
            result=result,
            trusted=trusted,
            report=report,
            tolerance=self._tolerance,
        )
        return report


def _lead(spec: View) -> int:
    """Elements before the first, which give an operand its alignment."""
    return spec.byte_offset // spec.dtype.itemsize


def _flat(spec: View, slot: int) -> View:
    return View(Memory(slot), spec.dtype, (spec.span,), (1,), spec.byte_offset)


def _digits(dtype: torch.dtype) -> int:
    return {torch.float16: 11, torch.bfloat16: 8}.get(dtype, 24)


def _noise(spec: View, indices: Indices) -> Any:
    """What noise.cl wrote at these elements."""
    offsets = sum(np.asarray(index, np.int64) * stride for index, stride in zip(indices, spec.strides, strict=True))
    bits = np.atleast_1d(offsets + 0x9E3779B9 * spec.memory.slot).astype(np.uint32)
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    bits ^= bits >> 16
    digits = _digits(spec.dtype)
    return (bits.view(np.int32) >> 32 - digits) / 2 ** (digits - 1)
