"""What the solvers share that write out their operands as matrices, and multiply those with gemm.matmul."""

from collections.abc import Iterator

import torch

from torch_ocl import gemm
from torch_ocl.conv.geometry import Operands
from torch_ocl.gemm.loaders.split import CHUNK
from torch_ocl.plan import Builder
from torch_ocl.plan.layout import Shape, ceil_div


def matmul_seconds(p: Builder, batch: int, m: int, n: int, k: int, dtype: torch.dtype, rows: Shape = ()) -> float:
    """`rows` are the lengths of the operands' rows in memory. Matrix units need a copy unless they are whole chunks."""
    is_ready = dtype.itemsize == 2 and all(length % CHUNK == 0 for length in rows)
    problem = gemm.Problem(batch, m, n, k, dtype, True, True, is_ready)
    solvers = (solver for solver in gemm.SOLVERS if solver.applies(p, problem))
    return min(solver.estimate(p, problem, config) for solver in solvers for config in solver.configs(p, problem)[:4])


def can_multiply(p: Builder, dtype: torch.dtype) -> bool:
    problem = gemm.Problem(1, 64, 64, 64, dtype, True, True, is_ready=False)
    return dtype.is_floating_point and any(solver.applies(p, problem) for solver in gemm.SOLVERS)


def images_at_once(p: Builder, batch: int, bytes_for_each: int) -> int:
    """As many as keep the matrices within bounds, in runs of even length. It is 0 if even one is too large."""
    bound = min(512 << 20 if p.device.is_gpu else 64 << 20, p.device.memory // 16, p.device.largest_buffer)
    most = bound // bytes_for_each
    return ceil_div(batch, ceil_div(batch, most)) if most else 0


def runs_of_images(operands: Operands, step: int) -> Iterator[tuple[bool, Operands]]:
    """Whether each run is the first, and its operands."""
    for start in range(0, operands.input.sizes[0], step):
        yield start == 0, operands.images(start, step)
