"""One way to solve a problem, ready to run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from torch_ocl.conv.geometry import ROLES
from torch_ocl.conv.problem import Problem
from torch_ocl.plan import Builder, Capabilities, Plan
from torch_ocl.plan.layout import channels_last_order, dense_strides
from torch_ocl.plan.specs import MAX_ALIGNMENT
from torch_ocl.runtime import devices
from torch_ocl.runtime.compiler import compile_plan
from torch_ocl.runtime.fitting import fit
from torch_ocl.runtime.programs import WorkGroupError
from torch_ocl.tuning.modes import Source


@dataclass(frozen=True)
class Solution:
    """It keeps the device and the precision that it was found for."""

    solver: str
    time_ms: float
    workspace: int
    source: Source
    config: Mapping[str, int] = field(hash=False)
    problem: Problem = field(repr=False)
    device: torch.device = field(repr=False)
    _plan: Plan = field(repr=False, compare=False)
    _capabilities: Capabilities = field(repr=False, compare=False)
    _replan: Callable[[Builder], Plan] = field(repr=False, compare=False)  # if the driver refuses its work-groups
    _compiled: list[Any] = field(default_factory=list, repr=False, compare=False)

    def compile(self) -> None:
        """Builds its kernels now, and not on the first run."""
        if self._compiled:
            return
        device = devices.device(self.device.index)
        try:
            self._compiled.append(compile_plan(self._plan, device, self.solver, self._capabilities))
        except WorkGroupError:
            self._compiled.append(fit(self._replan, device, self.solver).compiled)

    def run(self, first: torch.Tensor, second: torch.Tensor, /) -> torch.Tensor:
        """Takes (input, weight), (grad_output, weight) or (input, grad_output), by direction. No autograd."""
        roles = ROLES[self.problem.direction]
        operands = [self._prepared(role, tensor) for role, tensor in zip(roles, (first, second), strict=False)]
        if self.problem.transposed and self.problem.direction == "backward_weights":
            operands.reverse()
        result = self._empty(roles[2])
        self.compile()
        self._compiled[0].run(self.device.index, [*operands, result], [], None)
        return result

    def _prepared(self, role: str, tensor: torch.Tensor) -> torch.Tensor:
        expected = (getattr(self.problem, role), self.problem.dtype, self.device)
        actual = (
            (tuple(tensor.shape), tensor.dtype, tensor.device) if isinstance(tensor, torch.Tensor) else type(tensor)
        )
        if actual != expected:
            raise ValueError(f"{'grad_output' if role == 'output' else role} is {actual}; the problem needs {expected}")
        is_ready = tensor.data_ptr() % MAX_ALIGNMENT == 0 and not tensor.is_neg()
        if is_ready and (tensor.movedim(1, -1) if self.problem.channels_last else tensor).is_contiguous():
            return tensor
        return self._empty(role).copy_(tensor.detach())

    def _empty(self, role: str) -> torch.Tensor:
        sizes = getattr(self.problem, role)
        order = channels_last_order(len(sizes)) if self.problem.channels_last else None
        return torch.empty_strided(sizes, dense_strides(sizes, order), dtype=self.problem.dtype, device=self.device)
