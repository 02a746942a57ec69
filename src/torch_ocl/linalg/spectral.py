"""Eigenvalues of Hermitian matrices, and singular values. Each comes with flags that say where it has failed."""

from typing import NamedTuple

import torch

from torch_ocl.kernels.copy import copy, to_dtype, zeros
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.linalg import condensed, qr, tridiagonal
from torch_ocl.linalg.matrices import TINY, Fill, assemble, block, empty, hermitian, identity, working_copy
from torch_ocl.linalg.teams import launch
from torch_ocl.plan import Builder, View


class Spectrum(NamedTuple):
    values: View
    is_bad: View  # any flag means an input that is not finite, or one so large that it has overflowed
    u: View | None = None
    v: View | None = None


def eigh(p: Builder, a: View, with_vectors: bool) -> Spectrum:
    """Reads the lower triangle of `a`, which may have any strides. The eigenvectors are v."""
    size = a.sizes[1]
    if size <= TINY:
        return _jacobi(p, a, is_svd=False)
    diagonal, beside, q = condensed.tridiagonalise(p, hermitian(p, a))
    values, vectors, is_bad = tridiagonal.solve(p, diagonal, beside, size * with_vectors)
    return Spectrum(values, is_bad, v=q.apply(p, to_dtype(p, vectors, a.dtype)) if with_vectors else None)


def svd(p: Builder, a: View, columns: int) -> Spectrum:
    """A = U S V^H for an `a` with any strides, and no more columns than rows. U gets `columns`, which may be none."""
    batch, rows, size = a.sizes
    if rows == size:
        return _square_svd(p, a, bool(columns))
    factors = working_copy(p, a)
    tau = qr.factor(p, factors)
    r = assemble(p, empty(p, batch, size, size, a.dtype), factors, Fill.ZERO, Fill.SAME, Fill.SAME)
    spectrum = _square_svd(p, r, bool(columns))
    if not columns or not spectrum.u:
        return spectrum
    u = identity(p, batch, rows, columns, a.dtype)
    copy(p, block(u, 0, 0, size, size), spectrum.u)
    return spectrum._replace(u=qr.apply(p, factors, tau, u))


def _square_svd(p: Builder, a: View, with_vectors: bool) -> Spectrum:
    """The tridiagonal matrix with zeros on its diagonal and -B beside it has the eigenvalues -S, and then S."""
    batch, size, _ = a.sizes
    if size <= TINY:
        return _jacobi(p, a, is_svd=True)
    band, left, right = condensed.bidiagonalise(p, working_copy(p, a))
    pairs, vectors, is_bad = tridiagonal.solve(p, zeros(p, band.sizes, band.dtype), band, size * with_vectors)
    values = p.empty((batch, size), band.dtype)
    ends = {"a": pairs.narrow(1, 2 * size - 1, size, -1), "b": pairs.narrow(1, 0, size)}
    map_elements(p, "out = (a - b) / 2;", values.dtype, {"out": values}, ends)
    if not with_vectors:
        return Spectrum(values, is_bad)
    # The rows of V and U alternate. Where S is small, they lose their orthogonality, but their errors count for little.
    both = empty(p, 2 * batch, size, size, band.dtype)
    for parity in range(2):
        copy(p, both.narrow(0, parity * batch, batch), vectors.narrow(1, parity, size, 2))
    both = qr.orthonormalise(p, both)
    v, u = (copy(p, empty(p, batch, size, size, a.dtype), both.narrow(0, start, batch)) for start in (0, batch))
    return Spectrum(values, is_bad, left.apply(p, u), right.apply(p, v))


def _jacobi(p: Builder, a: View, is_svd: bool) -> Spectrum:
    batch, size, _ = a.sizes
    values, is_bad = p.empty((batch, size), a.dtype.to_real()), p.empty([batch], torch.bool)
    u, v = (empty(p, batch, size, size, a.dtype) for _ in range(2))
    spectrum = Spectrum(values, is_bad, u if is_svd else None, v)
    launch(
        p,
        "jacobi",
        a.dtype,
        batch,
        work=size**3,
        writes=[*Spectrum._fields],
        constants={"SIZE": size, "IS_SVD": is_svd},
        a=a,
        conjugates=int(a.is_conj),
        **spectrum._asdict(),
    )
    return spectrum
