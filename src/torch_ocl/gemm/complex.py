"""A complex product as one real product.

As real numbers, a row of `a` is twice as long. Its real parts meet the rows of `b`, and its imaginary parts those of
`i * b`. So only one operand is copied, to hold both kinds of row, and the sums land in the result's own layout.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch

from torch_ocl.gemm.epilogue import Epilogue
from torch_ocl.kernels.complex import as_reals, map_complex
from torch_ocl.kernels.copy import copy
from torch_ocl.plan import Builder, Declined, Scalar, View

RealProduct = Callable[[Builder, View, View, View, Epilogue[View]], View]

LOPSIDED = 4  # an operand this many times the other's size is never the one that is doubled


def complex_matmul(
    p: Builder, real_product: RealProduct, out: View, a: View, b: View, epilogue: Epilogue[View]
) -> View:
    """As `gemm.matmul`. Any tensor may be lazily conjugated."""
    if epilogue.statements or a.dtype not in (torch.complex64, torch.complex128):
        raise Declined("this complex product has no kernel")
    p.check_dtype(a.dtype.to_real())
    if out.numel == 0:
        return out
    a, b, target = _without_repeats(a), _without_repeats(b), out
    epilogue = epilogue.map(lambda tensor: tensor.expand(out.sizes))
    if b.numel > LOPSIDED * a.numel or a.numel <= LOPSIDED * b.numel and not _has_rows(out):
        a, b, target = b.transpose(-1, -2), a.transpose(-1, -2), out.transpose(-1, -2)
        epilogue = epilogue.map(lambda tensor: tensor.transpose(-1, -2))
    if not _has_rows(a):
        a = copy(p, p.empty(a.sizes, a.dtype), a)

    *batch, k, n = b.sizes
    doubled = p.empty((*batch, k, 2, n), b.dtype)
    rows = {"even": replace(doubled.select(-2, 0), is_neg=a.is_neg)}
    rows["odd"] = replace(doubled.select(-2, 1), is_neg=a.is_neg != a.is_conj)
    map_complex(p, "even = b; odd = times_i(b);", b.dtype, rows, {"b": b})
    operands = _real_rows(a), _real_rows(doubled.view((*batch, 2 * k, n)))

    if _is_plain(target) and _suits_real_sums(epilogue):
        real_product(p, _real_rows(target), *operands, epilogue.map(_real_rows))
        return out
    sums = p.empty(target.sizes, target.dtype)
    real_product(p, _real_rows(sums), *operands, Epilogue())
    given = {"sum": sums, "alpha": epilogue.alpha, "addend": epilogue.addend, "beta": epilogue.beta}
    code = "multiply(alpha, sum)" if epilogue.alpha else "sum"
    if epilogue.addend:
        code += " + multiply(beta, addend)" if epilogue.beta else " + addend"
    inputs = {name: value for name, value in given.items() if value}
    map_complex(p, f"out = {code};", out.dtype, {"out": target}, inputs)
    return out


def _without_repeats(matrices: View) -> View:
    """With size 1 along the batch's expanded dimensions."""
    batch = zip(matrices.sizes[:-2], matrices.strides[:-2], strict=True)
    return replace(matrices, sizes=(*(size if stride else 1 for size, stride in batch), *matrices.sizes[-2:]))


def _has_rows(matrices: View) -> bool:
    return matrices.strides[-1] == 1 or matrices.sizes[-1] == 1


def _is_plain(matrices: View) -> bool:
    return _has_rows(matrices) and not matrices.is_conj and not matrices.is_neg


def _suits_real_sums(epilogue: Epilogue[View]) -> bool:
    is_complex = any(
        isinstance(factor, Scalar) and factor.dtype.is_complex for factor in (epilogue.alpha, epilogue.beta)
    )
    return not is_complex and (epilogue.addend is None or _is_plain(epilogue.addend))


def _real_rows(matrices: View) -> View:
    reals = as_reals(matrices)
    return reals.as_strided((*reals.sizes[:-2], math.prod(reals.sizes[-2:])), (*reals.strides[:-2], 1))
