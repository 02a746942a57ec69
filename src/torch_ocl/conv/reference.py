"""Random operands for a problem, and its result in float64 on the CPU, to verify solvers with."""

from typing import Any

import torch

from torch_ocl.conv.geometry import ROLES
from torch_ocl.conv.problem import Problem


def random_operands(problem: Problem) -> list[torch.Tensor]:
    """What `Solution.run` takes, on the CPU. They are the same on every call."""
    generator = torch.Generator().manual_seed(0)
    sizes = (tuple(getattr(problem, role)) for role in ROLES[problem.direction][:2])
    dtype = torch.promote_types(problem.dtype, torch.float32)
    return [torch.randn(shape, generator=generator, dtype=dtype).to(problem.dtype) for shape in sizes]


def exact(problem: Problem, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """An image at a time, since the CPU writes out all of a batch's windows at once."""
    options: tuple[Any, ...] = (problem.stride, problem.padding, problem.dilation, problem.transposed)
    options += (problem.output_padding, problem.groups)

    def gradient(of: int, grad_output: torch.Tensor, input: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        mask = [of == 0, of == 1, False]
        return torch.ops.aten.convolution_backward(grad_output.double(), input.double(), weight, None, *options, mask)[
            of
        ]

    if problem.direction == "backward_weights":
        weight = torch.zeros(tuple(problem.weight), dtype=torch.float64)
        pairs = zip(first.split(1), second.split(1), strict=True)
        return sum((gradient(1, grad_output, input, weight) for input, grad_output in pairs), weight)
    weight, image = second.double(), torch.zeros(1, *problem.input[1:])
    if problem.direction == "backward_data":
        return torch.cat([gradient(0, sample, image, weight) for sample in first.split(1)])
    return torch.cat([torch.convolution(sample.double(), weight, None, *options) for sample in first.split(1)])


def error_bound(dtype: torch.dtype, level: str) -> float:
    """On the relative error by norm, for random operands and sums of up to 16,384 terms."""
    if dtype == torch.float32:
        return {"default": 4e-3, "high": 1e-5, "highest": 3e-6}[level]
    return {torch.float64: 1e-14, torch.float16: 1e-3, torch.bfloat16: 8e-3}[dtype]
