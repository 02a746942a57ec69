"""What a core computes: out = alpha * a @ b.T + beta * addend, for each matrix of a batch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch

from torch_ocl.gemm.loaders.matrix import Matrix, extent
from torch_ocl.plan import Number, Scalar
from torch_ocl.plan.dtypes import compute_dtype


@dataclass(frozen=True)
class Extent:
    """All that an estimate needs of a product."""

    batch: int
    m: int
    n: int
    k: int
    dtype: torch.dtype  # of the result
    planes: int = 1

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k


@dataclass(frozen=True)
class Product:
    a: Matrix  # m x k
    b: Matrix  # n x k
    out: Matrix  # m x n
    addend: Matrix | None = None
    alpha: Scalar | None = None  # None is one
    beta: Scalar | None = None
    planes: int = 1  # the bf16 pieces that each operand was split into

    @property
    def extent(self) -> Extent:
        depth = min(extent(self.a.columns), extent(self.b.columns))  # either may be padded with zeros
        batch, m, n = (extent(dims) for dims in (self.out.batch, self.out.rows, self.out.columns))
        return Extent(batch, m, n, depth, self.out.tensor.dtype, self.planes)

    @property
    def accumulator(self) -> torch.dtype:
        return compute_dtype(self.out.tensor.dtype)

    def transposed(self) -> Product:
        return replace(
            self, a=self.b, b=self.a, out=self.out.transposed(), addend=self.addend and self.addend.transposed()
        )

    def epilogue(self, width: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """The constants and arguments for epilogue.cl."""
        out = self.out.layout("out", 1 if self.out.along_rows else width)
        constants: dict[str, Any] = {"OUT": out, "ADDEND": None, "T": self.accumulator}
        arguments = self.out.arguments("out")
        if self.addend:
            constants |= {"ADDEND": self.addend.layout("addend", 1), "addend_is": _broadcast_kind(self.addend)}
            arguments |= self.addend.arguments("addend")
        for name, factor in (("alpha", self.alpha), ("beta", self.beta)):
            arguments[name] = factor and Number(factor, self.accumulator)
        return constants, arguments


def _broadcast_kind(addend: Matrix) -> str:
    if not any(dim.stride for dim in addend.rows):
        return "row"
    return "matrix" if any(dim.stride for dim in addend.columns) else "column"
