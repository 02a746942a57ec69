"""Eigenvalues and eigenvectors of real symmetric tridiagonal matrices, by divide and conquer.

Blocks of 1, 2, 4, ... rows are merged in pairs. Each row of `q` holds only the columns of its own block.
"""

from typing import Any

import torch

from torch_ocl import gemm
from torch_ocl.linalg.matrices import block, empty, multiply
from torch_ocl.linalg.teams import launch
from torch_ocl.plan import Builder, Divisor, View

_FIELDS = 10  # of tridiagonal.cl's state
_PADDING = 16  # a CPU reads whole vectors
_SMALL = 16  # halves up to this size need no matrix product


def solve(p: Builder, diagonal: View, beside: View, vectors: int) -> tuple[View, View, View]:
    """The eigenvalues in ascending order, the first eigenvectors, and flags for elements that are out of range."""
    batch, order = diagonal.sizes
    dtype = diagonal.dtype
    values, is_bad = p.empty_like(diagonal), p.empty_like(diagonal, torch.bool)
    state, q = p.empty((batch, _FIELDS, order + _PADDING), dtype), empty(p, batch, order, 1, dtype)

    def step(name: str, work: int, writes: list[str], **arguments: Any) -> None:
        arguments |= {"constants": {"STEP": name}, "order": Divisor(order)}
        launch(p, "tridiagonal", dtype, batch * order, work=work, writes=writes, **arguments)

    step("split", 1, ["values", "is_bad", "q"], diagonal=diagonal, beside=beside, values=values, is_bad=is_bad, q=q)
    for half in (1 << level for level in range((order - 1).bit_length())):
        step("sort", 16, ["state"], state=state, values=values, beside=beside, q=q, half_size=half)
        step("roots", 8 * half, ["state", "values"], state=state, values=values, half_size=half)
        columns = 2 * half if 2 * half < order else vectors
        merged = empty(p, batch, order, columns, dtype)
        if columns:
            mixing = p.empty(merged.sizes, dtype) if p.device.is_gpu else p.empty_like(merged)
            shape = {"half_size": half, "columns": columns}
            step("weights", half, ["state"], state=state, half_size=half)
            step("vectors", 2 * half, ["mixing"], state=state, mixing=mixing, **shape)
            if half <= _SMALL:
                step("multiply", half * half, ["merged"], merged=merged, q=q, mixing=mixing, **shape)
            else:
                _multiply_halves(p, merged, q, mixing, half)
        q = merged
    return values, q, is_bad


def _multiply_halves(p: Builder, merged: View, q: View, mixing: View, half: int) -> None:
    batch, order, columns = merged.sizes
    rest = order % (2 * half)
    whole = order - rest
    groups = [(0, whole // half, half, columns)]
    groups += [(start, 1, min(half, order - start), min(rest, columns)) for start in range(whole, order, half)]
    dust = f"{torch.finfo(q.dtype).eps ** 2:.1e}f"  # its products would become subnormal, and a CPU is slow on those
    epilogue: gemm.Epilogue[View] = gemm.Epilogue(statements=f"y = y < {dust} && y > -{dust} ? 0 : y;")
    for start, count, rows, width in groups:
        out, a, b = (
            block(tensor, start, 0).as_strided(
                (batch, count, rows, length), (tensor.strides[0], half * tensor.strides[1], *tensor.strides[1:])
            )
            for tensor, length in ((merged, width), (q, rows), (mixing, width))
        )
        multiply(p, out, a, b, None if p.device.is_gpu else epilogue)
