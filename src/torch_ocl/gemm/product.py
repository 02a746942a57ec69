"""What a back end computes: out = epilogue(a @ b.T), for each matrix of a batch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch

from torch_ocl.gemm.epilogue import Epilogue, EpilogueLayout
from torch_ocl.gemm.loaders.matrix import Layout, Matrix, extent
from torch_ocl.plan import Number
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
    is_gathered: bool = False  # k spans several dimensions or an operand is bounded, so places take more registers
    is_along_k: bool = False  # the larger operand is known to lie so
    has_whole_addend: bool = False  # and not only a bias
    is_unaligned: bool = False  # both operands are plain, but are loaded one element at a time

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k


@dataclass(frozen=True)
class Product:
    a: Matrix  # m x k
    b: Matrix  # n x k
    out: Matrix  # m x n
    epilogue: Epilogue[Matrix] = Epilogue()
    planes: int = 1  # the bf16 pieces that each operand was split into

    @property
    def extent(self) -> Extent:
        depth = min(extent(self.a.columns), extent(self.b.columns))  # either may be padded with zeros
        batch, m, n = (extent(dims) for dims in (self.out.batch, self.out.rows, self.out.columns))
        is_gathered = any(len(operand.columns) > 1 or operand.is_bounded for operand in (self.a, self.b))
        is_whole = bool(self.epilogue.addend and not self.epilogue.addend.broadcast_layout("addend").broadcast)
        is_unaligned = not (is_gathered or self.a.allows_vectors(4) or self.b.allows_vectors(4))
        traits = {"is_gathered": is_gathered, "has_whole_addend": is_whole, "is_unaligned": is_unaligned}
        return Extent(batch, m, n, depth, self.out.tensor.dtype, self.planes, **traits)

    @property
    def accumulator(self) -> torch.dtype:
        return compute_dtype(self.out.tensor.dtype)

    def transposed(self) -> Product:
        return Product(self.b, self.a, self.out.transposed(), self.epilogue.map(Matrix.transposed), self.planes)

    def part(self, is_first: bool, is_last: bool) -> Product:
        """One of several launches that add up in the result."""
        return replace(self, epilogue=self.epilogue.for_part(self.out, is_first, is_last))

    def for_kernel(
        self, a: Layout | None, b: Layout | None, store_width: int = 1, is_atomic: bool = False
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The constants and arguments for matrix.cl and epilogue.cl. An operand with no layout is not passed."""
        epilogue = self.epilogue
        out = self.out.layout("out", 1 if self.out.along_rows else store_width)
        addend = epilogue.addend.broadcast_layout("addend") if epilogue.addend else None
        inputs = [
            (name, matrix, matrix.broadcast_layout(f"input{index}", out.width))
            for index, (name, matrix) in enumerate(epilogue.inputs)
        ]
        pairs = [(self.a, a), (self.b, b), (self.out, out), (epilogue.addend, addend), *(row[1:] for row in inputs)]
        arguments: dict[str, Any] = {}
        for matrix, layout in pairs:
            arguments |= matrix.arguments(layout.name) if matrix and layout else {}
        for name, factor in (("alpha", epilogue.alpha), ("beta", epilogue.beta)):
            arguments[name] = factor and Number(factor, self.accumulator)
        named_inputs = tuple((name, layout) for name, _, layout in inputs)
        constants = {
            "A": a,
            "B": b,
            "OUT": out,
            "LAYOUTS": tuple(layout for _, layout in pairs if layout),
            "EPILOGUE": EpilogueLayout(addend, named_inputs, epilogue.statements, epilogue.library, is_atomic),
            "T": self.accumulator,
        }
        return constants, arguments
