"""Matrix and vector products."""

from dataclasses import replace

import torch

from torch_ocl import gemm
from torch_ocl.kernels.complex import map_complex
from torch_ocl.kernels.copy import fill, reshape
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.reduction import reduce_elements
from torch_ocl.kernels.reduction.reducers import sums
from torch_ocl.ops.pointwise.activations import gelu
from torch_ocl.plan import Builder, Scalar, View, planner, require


@planner("mm")
def mm(p: Builder, a: View, b: View) -> View:
    return addmm(p, None, a, b)


@planner("addmm")
def addmm(
    p: Builder, addend: View | None, a: View, b: View, *, beta: Scalar | None = None, alpha: Scalar | None = None
) -> View:
    require(a.ndim == b.ndim == 2, "expected two matrices")
    return multiply(p, p.empty((a.sizes[0], b.sizes[1]), a.dtype), a, b, addend, alpha, beta)


@planner("_addmm_activation")
def addmm_activation(
    p: Builder, addend: View, a: View, b: View, *, beta: Scalar, alpha: Scalar, use_gelu: bool
) -> View:
    if use_gelu:  # its formula needs the pointwise ops' library
        return gelu(p, addmm(p, addend, a, b, beta=beta, alpha=alpha), approximate="none")
    require(a.ndim == b.ndim == 2, "expected two matrices")
    relu: gemm.Epilogue[View] = gemm.Epilogue(statements="y = y < 0 ? 0 : y;")
    return multiply(p, p.empty((a.sizes[0], b.sizes[1]), a.dtype), a, b, addend, alpha, beta, relu)


@planner("bmm")
def bmm(p: Builder, a: View, b: View) -> View:
    return baddbmm(p, None, a, b)


@planner("baddbmm")
def baddbmm(
    p: Builder, addend: View | None, a: View, b: View, *, beta: Scalar | None = None, alpha: Scalar | None = None
) -> View:
    _require_batches(a, b)
    return multiply(p, p.empty((*a.sizes[:2], b.sizes[2]), a.dtype), a, b, addend, alpha, beta)


@planner("addbmm")
def addbmm(p: Builder, addend: View, a: View, b: View, *, beta: Scalar, alpha: Scalar) -> View:
    _require_batches(a, b)
    (batch, m, k), n = a.sizes, b.sizes[2]
    a, b = reshape(p, a.transpose(0, 1), (m, batch * k)), reshape(p, b, (batch * k, n))
    return addmm(p, addend, a, b, beta=beta, alpha=alpha)


@planner("mv")
def mv(p: Builder, matrix: View, vector: View) -> View:
    return addmv(p, None, matrix, vector)


@planner("addmv")
def addmv(
    p: Builder,
    addend: View | None,
    matrix: View,
    vector: View,
    *,
    beta: Scalar | None = None,
    alpha: Scalar | None = None,
) -> View:
    require(matrix.ndim == 2 and vector.ndim == 1, "expected a matrix and a vector")
    out = p.empty(matrix.sizes[:1], matrix.dtype)
    addend = addend and addend.expand(out.sizes)
    multiply(p, out.unsqueeze(0), vector.unsqueeze(0), matrix.transpose(0, 1), addend, alpha, beta)
    return out


@planner("dot", "vdot")
def dot(p: Builder, a: View, b: View) -> View:
    require(a.ndim == b.ndim == 1, "expected two vectors")
    require((a.sizes, a.dtype) == (b.sizes, b.dtype) and a.dtype != torch.bool, "the vectors differ, or are bool")
    p.check_dtype(a.dtype)
    out = p.empty((), a.dtype)
    compute = a.dtype if a.dtype.is_floating_point else torch.int64
    reduce_elements(p, sums(sum="x * y"), compute, [0], {"x": a, "y": b}, {"out": out}, "out = a.sum;")
    return out


def _require_batches(a: View, b: View) -> None:
    require(a.ndim == b.ndim == 3 and a.sizes[0] == b.sizes[0], "expected two equal batches of matrices")
    require(a.sizes[2] == b.sizes[1], "the inner sizes differ")


def multiply(
    p: Builder,
    out: View,
    a: View,
    b: View,
    addend: View | None,
    alpha: Scalar | None,
    beta: Scalar | None,
    finish: gemm.Epilogue[View] | None = None,
) -> View:
    """`finish` gives statements. If they have inputs or a library, k and alpha must not be 0."""
    finish = finish or gemm.Epilogue()
    require(a.sizes[-1] == b.sizes[-2], "the inner sizes differ")
    require(a.dtype == b.dtype == (addend or a).dtype != torch.bool, "the dtypes differ, or are bool")
    p.check_dtype(a.dtype.to_real())
    addend = addend and addend.expand(out.sizes)
    if beta and beta.equals(0):  # the addend is not read, so its NaNs do not spread
        addend = beta = None
    if a.sizes[-1] and not (alpha and alpha.equals(0)):
        epilogue = replace(finish, addend=addend, alpha=_unless_one(alpha), beta=_unless_one(beta))
        return gemm.matmul(p, out, a, b, epilogue)
    if addend and beta and out.dtype.is_complex and not finish.statements:
        map_complex(p, "y = multiply(beta, addend);", out.dtype, {"y": out}, {"addend": addend, "beta": beta})
        return out
    if addend and beta:
        code = f"y = beta * addend; {finish.statements}"
        map_elements(p, code, out.dtype, {"y": out}, {"addend": addend, "beta": beta})
        return out
    return fill(p, out, 0)


def _unless_one(factor: Scalar | None) -> Scalar | None:
    return None if factor is None or factor.equals(1) else factor
