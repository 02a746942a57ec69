"""The tensors for `torch-ocl conv`, on the CPU: random, or from the files that its flags name."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from torch_ocl.cli import UsageError

if TYPE_CHECKING:
    from torch_ocl.conv import Problem


def operands(problem: Problem, flags: argparse.Namespace) -> list[torch.Tensor]:
    """What `Solution.run` takes."""
    from torch_ocl.conv import reference
    from torch_ocl.conv.geometry import ROLES

    files = {
        "input": (flags.in_data, flags.in_layout),
        "weight": (flags.weights, flags.fil_layout),
        "output": (flags.dout_data, flags.out_layout),
    }
    tensors = reference.random_operands(problem)
    for slot, role in enumerate(ROLES[problem.direction][:2]):
        path, layout = files[role]
        if path and (layout or "").endswith("C"):
            first, channels, *spatial = tensors[slot].shape
            tensors[slot] = _read(path, (first, *spatial, channels), problem.dtype).movedim(-1, 1)
        elif path:
            tensors[slot] = _read(path, tensors[slot].shape, problem.dtype)
    return tensors


def bias(problem: Problem, flags: argparse.Namespace) -> torch.Tensor:
    """Shaped to be added to the output."""
    shape = (problem.output[1], *(1 for _ in problem.output[2:]))
    if flags.in_bias:
        return _read(flags.in_bias, shape, problem.dtype)
    return torch.randn(shape, generator=torch.Generator().manual_seed(1)).to(problem.dtype)


def _read(path: Path, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    size, needed = path.stat().st_size, math.prod(shape) * dtype.itemsize
    if size != needed:
        raise UsageError(f"{path} has {size} bytes, and {'x'.join(map(str, shape))} values of {dtype} take {needed}")
    return torch.frombuffer(bytearray(path.read_bytes()), dtype=dtype).view(*shape)
