"""A matrix product as its solvers and the find-db see it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from torch_ocl.gemm import precision
from torch_ocl.gemm.epilogue import Epilogue
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.loaders.split import is_ready
from torch_ocl.plan import Settings, View
from torch_ocl.plan.layout import Shape, dense_strides
from torch_ocl.plan.settings import Precision
from torch_ocl.plan.specs import Memory
from torch_ocl.tuning.problem import Indices, Scratch, SumOfProducts, round_size


@dataclass(frozen=True)
class Operands:
    """out = epilogue(a @ b.T). All share their leading dimensions."""

    out: View
    a: View
    b: View
    epilogue: Epilogue[View] = Epilogue()


@dataclass(frozen=True)
class Problem(SumOfProducts):
    kind = "gemm"

    batch: int
    m: int
    n: int
    k: int
    dtype: torch.dtype
    a_along_k: bool
    b_along_k: bool
    is_ready: bool  # matrix units can read both operands as they are

    @classmethod
    def of(cls, operands: Operands) -> Problem:
        *batch, m, n = operands.out.sizes
        a, b = operands.a, operands.b
        ready = all(is_ready(in_memory_order(operand)) for operand in (a, b))
        return cls(math.prod(batch), m, n, a.sizes[-1], a.dtype, is_along_k(a), is_along_k(b), ready)

    def rounded(self) -> Problem:
        batch, m, n, k = map(round_size, (self.batch, self.m, self.n, self.k))
        return replace(self, batch=batch, m=m, n=n, k=k)

    def level(self, settings: Settings) -> Precision:
        return precision.level(settings)

    @property
    def features(self) -> list[float]:
        batch, m, n, k, size = map(math.log2, (self.batch, self.m, self.n, self.k, self.dtype.itemsize))
        layouts = [self.a_along_k, self.b_along_k, 2 * self.is_ready]
        return [0.7 * batch, m, n, k, 4 * size, *layouts, 20 * self.is_by_vector]  # thin has another program for those

    @property
    def is_by_vector(self) -> bool:
        return min(self.m, self.n) == 1

    @property
    def depth(self) -> int:
        return self.k

    def scratch(self) -> Scratch:
        def matrices(slot: int, rows: int, columns: int, by_rows: bool) -> View:
            sizes = (self.batch, rows, columns)
            return View(Memory(slot), self.dtype, sizes, dense_strides(sizes, (0, 1, 2) if by_rows else (0, 2, 1)))

        a, b = matrices(0, self.m, self.k, self.a_along_k), matrices(1, self.n, self.k, self.b_along_k)
        out = matrices(2, self.m, self.n, True)
        if not self.is_ready and is_ready(in_memory_order(a)) and is_ready(in_memory_order(b)):
            a = replace(a, byte_offset=self.dtype.itemsize)
        return Scratch(a, b, out, Operands(out, a, b))

    def terms(self, index: Shape) -> tuple[Indices, Indices]:
        matrix, row, column = index
        return (matrix, row, np.arange(self.k)), (matrix, column, np.arange(self.k))


def is_along_k(operand: View) -> bool:
    return not Matrix.of(operand).along_rows


def in_memory_order(operand: View) -> View:
    return operand if is_along_k(operand) else operand.transpose(-1, -2)
