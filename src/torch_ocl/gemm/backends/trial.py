"""The trial of a back end for matrix units, for one dtype or precision level."""

import functools
import math
from collections.abc import Callable

import torch

from torch_ocl.gemm.backends.backend import Backend
from torch_ocl.gemm.backends.tiles import Tiles
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.loaders.split import split
from torch_ocl.gemm.product import Product
from torch_ocl.plan import Builder, View
from torch_ocl.runtime import launcher
from torch_ocl.tuning import timer
from torch_ocl.tuning.checker import WrongResult

TIMED_SIZE = 2048
CHECKED_DEPTH = 16384  # the longest sum for which docs/precision.md gives bounds
_CHECKED_ROWS = 136  # more than one tile
_BOUNDS = {torch.float16: (5e-4,), torch.bfloat16: (4e-3,), torch.float32: (4e-3, 1e-5, 3e-6)}  # by planes


def speedup(backend: Backend, dtype: torch.dtype, planes: int, index: int) -> float:
    """Over the portable back end, with the cost of splitting. Raises WrongResult where it misses its error bound."""
    device, generator = torch.device("ocl", index), torch.Generator().manual_seed(0)
    a, b = torch.randn(2, _CHECKED_ROWS, CHECKED_DEPTH, generator=generator, dtype=torch.float32)
    a[0] *= 2.0**-17  # subnormal in fp16, which some units take for zero
    b[0] *= 2.0**-17
    a, b = a.to(dtype), b.to(dtype)
    exact = a.double() @ b.double().T
    for is_transposed in (False, True):
        stored = ((operand.T.contiguous() if is_transposed else operand).to(device) for operand in (a, b))
        errors = launcher.run(_planner(backend, planes, is_transposed), *stored).cpu().double() - exact
        # Row by row and column by column, so that a few wrong elements show.
        worst = float(torch.cat([errors.norm(dim=dim) / exact.norm(dim=dim) for dim in (0, 1)]).max())
        if not worst < _BOUNDS[dtype][planes - 1]:
            raise WrongResult(f"its relative error was {worst:.1e}")

    timed = torch.randn(TIMED_SIZE, TIMED_SIZE, generator=generator, dtype=torch.float32).to(dtype).to(device)
    operands, times = (timed, timed.clone()), list[float]()
    for planner in (_planner(Tiles(), 0, False), _planner(backend, planes, False)):
        run = functools.partial(launcher.run, planner, *operands)
        run()
        times.append(timer.milliseconds(run, index, min(times, default=math.inf)))
    return times[0] / times[1]


def _planner(backend: Backend, planes: int, is_transposed: bool) -> Callable[[Builder, View, View], View]:
    """With no planes, the operands stay as they are."""

    def matrix(p: Builder, operand: View) -> Matrix:
        stored = Matrix.of(*split(p, operand, planes)) if planes else Matrix.of(operand)
        return stored.transposed() if is_transposed else stored

    def multiply(p: Builder, a: View, b: View) -> View:
        out = p.empty((a.sizes[is_transposed], b.sizes[is_transposed]), a.dtype)
        product = Product(matrix(p, a), matrix(p, b), Matrix.of(out), planes=planes or 1)
        estimate = functools.partial(backend.estimate, p, product.extent)
        unsplit = (config for config in backend.configs(p, product.extent) if not config["split_k"])
        backend.multiply(p, product, min(unsplit, key=estimate))
        return out

    return multiply
