"""Matmul's solvers: each back end, with what it needs done to the operands."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from torch_ocl.gemm import backends, precision
from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS, Backend, memory_seconds
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.loaders.split import CHUNK, split, workspace_bound
from torch_ocl.gemm.problem import Operands, Problem, in_memory_order, is_along_k
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder, View
from torch_ocl.plan.layout import ceil_div, round_up
from torch_ocl.tuning.solver import Config, Solver


class PlainSolver(Solver[Problem]):
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.name = backend.name

    def applies(self, p: Builder, problem: Problem) -> bool:
        is_allowed = not precision.must_split(p.settings, problem.dtype)
        return is_allowed and self.backend.applies(p, problem.dtype) and bool(self.configs(p, problem))

    def configs(self, p: Builder, problem: Problem) -> list[Config]:
        return self.backend.configs(p, self._extent(p, problem))

    def estimate(self, p: Builder, problem: Problem, config: Config) -> float:
        seconds = self.backend.estimate(p, self._extent(p, problem), config)
        if p.device.is_gpu and problem.is_by_vector and self.backend is not backends.THIN:
            # The tiles' estimates take operands to come from the cache, but here each element is read once.
            return math.hypot(seconds, memory_seconds(p.device, _elements(problem) * problem.dtype.itemsize))
        return seconds

    def plan(self, p: Builder, problem: Problem, config: Config, operands: Operands) -> None:
        self.backend.multiply(p, plain_product(operands), config)

    def _extent(self, p: Builder, problem: Problem) -> Extent:
        is_along_k = problem.b_along_k if problem.m <= problem.n else problem.a_along_k
        return Extent(problem.batch, problem.m, problem.n, problem.k, problem.dtype, is_along_k=is_along_k)


class SplitSolver(PlainSolver):
    def applies(self, p: Builder, problem: Problem) -> bool:
        return backends.split_backend(p, problem.dtype) is self.backend

    def estimate(self, p: Builder, problem: Problem, config: Config) -> float:
        traffic = _split_elements(problem) * (problem.dtype.itemsize + 2 * precision.planes(p.settings, problem.dtype))
        splitting = 0 if problem.is_ready else 2 * LAUNCH_SECONDS + memory_seconds(p.device, traffic)
        return splitting + super().estimate(p, problem, config)

    def plan(self, p: Builder, problem: Problem, config: Config, operands: Operands) -> None:
        planes = precision.planes(p.settings, problem.dtype)
        count = 1 if problem.is_ready else ceil_div(2 * planes * _elements(problem), workspace_bound(p.device))
        for panel in _panels(operands, count):
            product = _product(panel, split_operand(p, panel.a, planes), split_operand(p, panel.b, planes))
            self.backend.multiply(p, replace(product, planes=planes), config)

    def _extent(self, p: Builder, problem: Problem) -> Extent:
        return replace(super()._extent(p, problem), planes=precision.planes(p.settings, problem.dtype))


SOLVERS = (*map(PlainSolver, backends.PLAIN), *map(SplitSolver, backends.SPLIT))


def _elements(problem: Problem) -> int:
    return problem.batch * (problem.m + problem.n) * problem.k


def _split_elements(problem: Problem) -> int:
    """Where only one 16-bit operand has rows of an odd length, the other is taken to be read as it is."""
    operands = (problem.m, problem.a_along_k), (problem.n, problem.b_along_k)
    odd_rows = sum(rows for rows, along_k in operands if (problem.k if along_k else rows) % CHUNK)
    return problem.batch * odd_rows * problem.k if odd_rows and problem.dtype.itemsize == 2 else _elements(problem)


def plain_product(operands: Operands) -> Product:
    return _product(operands, Matrix.of(operands.a), Matrix.of(operands.b))


def _product(operands: Operands, a: Matrix, b: Matrix) -> Product:
    return Product(a, b, Matrix.of(operands.out), operands.epilogue.map(Matrix.of))


def split_operand(p: Builder, operand: View, planes: int) -> Matrix:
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
    a_dim, b_dim, out_dim = {"batch": (0, 0, 0), "m": (-2, None, -2), "n": (None, -2, -1), "k": (-1, -1, None)}[axis]
    for start in range(0, length, step):
        cut = functools.partial(_narrowed, start=start, length=min(step, length - start))
        epilogue = whole.epilogue.map(functools.partial(cut, dim=out_dim))
        if axis == "k":
            epilogue = epilogue.for_part(whole.out, start == 0, start + step >= length)
        yield Operands(cut(whole.out, out_dim), cut(whole.a, a_dim), cut(whole.b, b_dim), epilogue)


def _narrowed(tensor: View, dim: int | None, start: int, length: int) -> View:
    return tensor if dim is None else tensor.narrow(dim, start, length)
