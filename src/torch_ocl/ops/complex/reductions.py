"""Sums, products, truth tests, moments and norms of complex numbers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from torch_ocl.kernels.accumulators import COMPLEX_PRODUCT
from torch_ocl.kernels.complex import as_complex, as_reals, map_complex
from torch_ocl.kernels.copy import parts, to_dtype
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.promotion import accumulated_dtype
from torch_ocl.kernels.reduction import Reducer, reduce_elements, with_reduced_dims
from torch_ocl.kernels.reduction.reducers import declare_other
from torch_ocl.ops.pointwise.complex_parts import magnitude
from torch_ocl.ops.reduction import reductions as real
from torch_ocl.ops.reduction.reductions import Dims, reduced_dims
from torch_ocl.plan import Builder, Scalar, View, complex_planner, require
from torch_ocl.plan.layout import Shape, wrap_dim
from torch_ocl.plan.table import KERNELS


def _for_temporaries(p: Builder) -> Builder:
    """For a planner whose result is not the call's."""
    return replace(p, destinations=())


def _with_dims(x: View, dim: Dims, keepdim: bool) -> tuple[View, Shape, bool]:
    """A 0-dim tensor gains a dimension to reduce, since an empty list would mean those of its parts too."""
    dims = reduced_dims(x, dim)
    return (x, dims, keepdim) if x.ndim else (x.unsqueeze(0), (0,), False)


def _linear(
    plan: Callable[..., View],
    p: Builder,
    x: View,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> View:
    x = to_dtype(p, x, dtype or accumulated_dtype(p, x))
    if not x.dtype.is_complex:
        return plan(p, x, dim, keepdim, dtype=x.dtype)
    x, dims, keepdim = _with_dims(x, dim, keepdim)
    return as_complex(plan(_for_temporaries(p), as_reals(x), dims, keepdim))


sum_ = complex_planner("sum", "sum.dim_IntList")(partial(_linear, real.sum_))


@complex_planner("mean", "mean.dim")
def mean(p: Builder, x: View, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> View:
    require((dtype or x.dtype).to_real().is_floating_point, "the dtype must be floating or complex")
    return _linear(real.mean, p, x, dim, keepdim, dtype=dtype)


@complex_planner("trace")
def trace(p: Builder, x: View) -> View:
    require(x.ndim == 2, "expected a matrix")
    return sum_(p, x.as_strided([min(x.sizes)], [sum(x.strides)]))


def _dot(conjugates: bool, p: Builder, a: View, b: View) -> View:
    require(a.ndim == 1 and (a.sizes, a.dtype) == (b.sizes, b.dtype), "expected two like vectors")
    terms, a = p.empty(a.sizes, a.dtype), replace(a, is_conj=a.is_conj != conjugates)
    map_complex(p, "out = multiply(a, b);", a.dtype, {"out": terms}, {"a": a, "b": b})
    return sum_(p, terms, dtype=a.dtype)


complex_planner("dot")(partial(_dot, False))
complex_planner("vdot")(partial(_dot, True))


@complex_planner("prod", "prod.dim_int")
def prod(p: Builder, x: View, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> View:
    x = to_dtype(p, x, dtype or accumulated_dtype(p, x))
    if not x.dtype.is_complex:
        return real.prod(p, x, dim, keepdim, dtype=x.dtype)
    dims, product = reduced_dims(x, dim), COMPLEX_PRODUCT
    out = p.empty(
        [1 if axis in dims else size for axis, size in enumerate(x.sizes) if keepdim or axis not in dims], x.dtype
    )
    take = declare_other(product.fields, product.start) + product.merge
    inputs = dict(zip(("x0", "x1"), parts(x), strict=True))
    results = dict(zip(("out", "out2"), parts(with_reduced_dims(out, x, dims)), strict=True))
    report = "out = {}; out2 = {};".format(*product.results)
    reduce_elements(
        p, Reducer(product.fields, take, product.merge, vectors=False), x.dtype.to_real(), dims, inputs, results, report
    )
    return out


def _truth(op: str, p: Builder, x: View, *options: Dims | bool) -> View:
    return KERNELS[f"aten::{op}"].function(p, to_dtype(p, x, torch.bool), *options)


for _op in ("all", "all.dim", "all.dims", "any", "any.dim", "any.dims", "count_nonzero.dim_IntList"):
    complex_planner(_op)(partial(_truth, _op))


def _spread(
    op: str, p: Builder, x: View, dim: Dims, *, correction: Scalar | None, keepdim: bool
) -> View | tuple[View, View]:
    """The variances of the two parts add up."""
    require(not (correction and correction.dtype.is_complex), "the correction must be real")
    plan = KERNELS[f"aten::{op}"].function
    if not x.dtype.is_complex:
        return plan(p, x, dim, correction=correction, keepdim=keepdim)
    x, dims, keepdim = _with_dims(x, dim, keepdim)
    found = plan(p, as_reals(x), dims, correction=correction, keepdim=keepdim)
    spreads = found[0] if isinstance(found, tuple) else found
    out = p.empty(spreads.sizes[:-1], spreads.dtype)
    code = "out = hypot(a, b);" if op.startswith("std") else "out = a + b;"
    map_elements(p, code, out.dtype, {"out": out}, {"a": spreads.select(-1, 0), "b": spreads.select(-1, 1)})
    return (out, as_complex(found[1])) if isinstance(found, tuple) else out


for _op in ("var.correction", "std.correction", "var_mean.correction", "std_mean.correction"):
    complex_planner(_op)(partial(_spread, _op))


def _norm(
    op: str, p: Builder, x: View, order: Scalar | None, dim: Dims, keepdim: bool, *, dtype: torch.dtype | None = None
) -> View:
    require(not (order and order.dtype.is_complex), "the order must be real")
    dtype = dtype or x.dtype
    require(x.dtype.is_complex and torch.promote_types(x.dtype, dtype) == dtype, "the dtypes do not suit each other")
    plan, p, x = KERNELS[f"aten::{op}"].function, _for_temporaries(p), to_dtype(p, x, dtype)
    if order and not order.equals(2):
        return plan(p, magnitude(p, x), order, dim, keepdim, dtype=None)
    x, dims, keepdim = _with_dims(x, dim, keepdim)
    out: View = plan(p, as_reals(x), order, (*dims, x.ndim), keepdim, dtype=None)
    return out.select(-1, 0) if keepdim else out


for _op in ("linalg_vector_norm", "linalg__powsum", "norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype"):
    complex_planner(_op)(partial(_norm, _op))


@complex_planner("renorm")
def renorm(p: Builder, x: View, order: Scalar, dim: int, limit: Scalar) -> View:
    require(
        x.ndim > 1 and not limit.dtype.is_complex and not order.dtype.is_complex, "expected matrices and real numbers"
    )
    require(order.value > 0 and limit.value >= 0, "the order must be positive, and the limit not negative")
    dims = [axis for axis in range(x.ndim) if axis != wrap_dim(dim, x.ndim)]
    norm, out = _norm("linalg_vector_norm", p, x, order, dims, True), p.empty(x.sizes, x.dtype)
    code = "out = norm.x > limit.x ? a * (limit.x / (norm.x + 1e-7f)) : a;"
    map_complex(p, code, x.dtype, {"out": out}, {"a": x, "norm": norm, "limit": limit})
    return out
