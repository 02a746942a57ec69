"""Matmul's solvers: each core, with what it needs done to the operands."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from torch_ocl.gemm import backends, precision
from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS, Core, memory_seconds
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.loaders.split import split, workspace_bound
from torch_ocl.gemm.problem import Operands, Problem, in_memory_order, is_along_k
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder, View
from torch_ocl.plan.layout import ceil_div, round_up
from torch_ocl.tuning.solver import Config, Solver


class PlainSolver(Solver[Problem]):
    def __init__(self, core: Core) -> None:
        self.core = core
        self.name = core.name

    def applies(self, p: Builder, problem: Problem) -> bool:
        is_allowed = not precision.must_split(p.settings, problem.dtype)
        return is_allowed and self.core.applies(p, problem.dtype) and bool(self.configs(p, problem))

    def configs(self, p: Builder, problem: Problem) -> list[Config]:
        return self.core.configs(p, self._extent(p, problem))

    def estimate(self, p: Builder, problem: Problem, config: Config) -> float:
        return self.core.estimate(p, self._extent(p, problem), config)

    def plan(self, p: Builder, problem: Problem, config: Config, operands: Operands) -> None:
        self.core.multiply(p, _product(operands, Matrix.of(operands.a), Matrix.of(operands.b)), config)

    def _extent(self, p: Builder, problem: Problem) -> Extent:
        return Extent(problem.batch, problem.m, problem.n, problem.k, problem.dtype)


class SplitSolver(PlainSolver):
    def applies(self, p: Builder, problem: Problem) -> bool:
        return backends.split_core(p, problem.dtype) is self.core

    def estimate(self, p: Builder, problem: Problem, config: Config) -> float:
        traffic = _elements(problem) * (problem.dtype.itemsize + 2 * precision.planes(p.settings, problem.dtype))
        splitting = 0 if problem.is_ready else 2 * LAUNCH_SECONDS + memory_seconds(p.device, traffic)
        return splitting + super().estimate(p, problem, config)

    def plan(self, p: Builder, problem: Problem, config: Config, operands: Operands) -> None:
        planes = precision.planes(p.settings, problem.dtype)
        count = 1 if problem.is_ready else ceil_div(2 * planes * _elements(problem), workspace_bound(p.device))
        for panel in _panels(operands, count):
            product = _product(panel, _split(p, panel.a, planes), _split(p, panel.b, planes))
            self.core.multiply(p, replace(product, planes=planes), config)

    def _extent(self, p: Builder, problem: Problem) -> Extent:
        return replace(super()._extent(p, problem), planes=precision.planes(p.settings, problem.dtype))


SOLVERS = (*map(PlainSolver, backends.PLAIN), *map(SplitSolver, backends.SPLIT))


def _elements(problem: Problem) -> int:
    return problem.batch * (problem.m + problem.n) * problem.k


def _product(operands: Operands, a: Matrix, b: Matrix) -> Product:
    addend = Matrix.of(operands.addend) if operands.addend else None
    return Product(a, b, Matrix.of(operands.out), addend, operands.alpha, operands.beta)


def _split(p: Builder, operand: View, planes: int) -> Matrix:
    """Splits each distinct matrix of a broadcast batch once."""
    source = in_memory_order(operand)
    for dim in range(operand.ndim - 2):
        source = source.narrow(dim, 0, 1) if source.strides[dim] == 0 else source
    first, plane_stride = split(p, source, planes)
    matrix = Matrix.of(first.expand((*operand.sizes[:-2], *first.sizes[-2:])), plane_stride)
    return matrix if is_along_k(operand) else matrix.transposed()


def _panels(whole: Operands, count: int) -> Iterator[Operands]:
    """Cuts the product along its longest axis. Panels of k add into the result, which only fp32 does without loss."""
    *batch, m, n = whole.out.sizes
    lengths = {"m": m, "n": n, "k": whole.a.sizes[-1] if whole.out.dtype == torch.float32 else 0}
    axis = "batch" if batch and batch[0] >= count else max(lengths, key=lengths.__getitem__)
    length = batch[0] if axis == "batch" else lengths[axis]
    step = round_up(ceil_div(length, count), 1 if axis == "batch" else 256)
    dims = {
        "batch": {"out": 0, "addend": 0, "a": 0, "b": 0},
        "m": {"out": -2, "addend": -2, "a": -2},
        "n": {"out": -1, "addend": -1, "b": -2},
        "k": {"a": -1, "b": -1},
    }[axis]
    for start in range(0, length, step):
        cut = {name: (getattr(whole, name), dim) for name, dim in dims.items()}
        parts = {name: each and each.narrow(dim, start, min(step, length - start)) for name, (each, dim) in cut.items()}
        panel = replace(whole, **parts)
        yield replace(panel, addend=whole.out, beta=None) if axis == "k" and start else panel
