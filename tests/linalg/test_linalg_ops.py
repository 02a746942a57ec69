"""What the ops add to the factorisations: layouts, options, gradients and errors."""

import contextlib
import math

import pytest
import torch
from linalg.residuals import assert_small, exact, norm, on_device, usual_bound, with_spectrum
from support import assert_matches_cpu, card, on_device_only, relative_error
from torch import linalg

from torch_ocl.linalg import lu, qr, spectral
from torch_ocl.linalg.matrices import identity
from torch_ocl.plan import Builder
from torch_ocl.runtime import settings


def hermitian(a):
    return a @ a.mH + torch.eye(a.shape[-1], device=a.device)


def squares(function):
    """The moduli of vectors do not depend on their signs."""
    return lambda a: [result.abs().square() for result in function(a)]


FUNCTIONS = {
    "solve": lambda a: (linalg.solve(a, a.mH), linalg.solve(a.mT, a[..., 0].exp()), linalg.solve(a, a.mH, left=False)),
    "inverse": lambda a: (linalg.inv(a), linalg.matrix_power(a, -2)),
    "determinant": lambda a: (linalg.det(a), linalg.slogdet(a.mT)),
    "lu": lambda a: (linalg.lu(a), linalg.lu_solve(*linalg.lu_factor(a), a.mT, adjoint=True)),
    "cholesky": lambda a: torch.cholesky_inverse(linalg.cholesky(hermitian(a))),
    "qr": lambda a: (linalg.qr(a[..., :5]), linalg.qr(a[..., :5, :])),
    "reflectors": lambda a: torch.ormqr(*torch.geqrf(a.detach()), a, left=False),
    "least squares": lambda a: linalg.lstsq(a[..., :5], a[..., 5:], driver="gelsd"),
    "least squares of full rank": lambda a: linalg.lstsq(a[..., :5, :], a.mT[..., :5, :2], driver="gels"),
    "eigh": squares(lambda a: linalg.eigh(hermitian(a))),
    "svd": squares(lambda a: linalg.svd(a[..., :5, :], full_matrices=False)),
    "pinv": lambda a: (linalg.pinv(a[..., :5]), linalg.matrix_rank(a)),
    "exponential": linalg.matrix_exp,
}


def well_conditioned(dtype):
    a = torch.stack([with_spectrum(torch.linspace(1, 2, 7).double(), 7, 8, dtype) for _ in range(2)])
    return (a[..., :7] + 3 * torch.eye(7).roll(2, 0)) / 2


@pytest.mark.parametrize("name", ["determinant", "reflectors"])
def test_results(name):
    assert_matches_cpu(FUNCTIONS[name], well_conditioned(torch.float32), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
def test_gradients(name, dtype):
    assert_matches_cpu(FUNCTIONS[name], well_conditioned(dtype).requires_grad_(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(0, 0), (0, 5, 5), (2, 0, 0), (5, 0), (2, 0, 5)])
def test_empty_matrices(shape):
    squares_only = (linalg.inv, linalg.det, linalg.cholesky, linalg.eigh, linalg.matrix_exp)
    for function in (linalg.lu, linalg.qr, linalg.svdvals, *squares_only * (shape[-1] == shape[-2])):
        assert_matches_cpu(function, torch.empty(shape))
    u, _, vh = on_device(linalg.svd, torch.empty(shape))
    assert (u == torch.eye(shape[-2])).all() and (vh == torch.eye(shape[-1])).all()


@pytest.mark.parametrize("size", [3, 20])
def test_info_names_the_first_bad_pivot(kernel_kind, size):
    a = torch.eye(size).repeat(3, 1, 1)
    a[1, 1, 1] = a[1, -1, -1] = a[2, -1, -1] = 0
    for function in (linalg.cholesky_ex, linalg.lu_factor_ex, linalg.inv_ex):
        assert on_device(function, a).info.tolist() == [0, 2, size]
    for function in (linalg.cholesky, linalg.inv, lambda a: linalg.inv_ex(a, check_errors=True)):
        with pytest.raises(linalg.LinAlgError, match="Batch element 1"):
            on_device(function, a)


def test_info_counts_from_the_whole_matrix():
    a = torch.eye(70).repeat(2, 1, 1)
    a[:, 66, 66] = a[1, 5, 5] = 0
    for function in (linalg.cholesky_ex, linalg.lu_factor_ex):
        assert on_device(function, a).info.tolist() == [67, 6]


@pytest.mark.filterwarnings("ignore:.*the input is not finite")
@pytest.mark.parametrize("size", [3, 20])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_input_that_is_not_finite_ends_as_on_the_cpu(size, value):
    def outcome(function, a):
        with contextlib.suppress(linalg.LinAlgError):
            return function(a).isfinite().all().item()

    a = hermitian(torch.randn(size, size))
    a[2, 1] = a[1, 2] = value
    for function in (linalg.eigvalsh, linalg.svdvals, linalg.cholesky, linalg.det, lambda a: linalg.qr(a).R):
        assert outcome(function, a.to("ocl")) == outcome(function, a)


def test_a_bad_pivot_is_refused():
    factors, pivots = linalg.lu_factor(torch.randn(5, 5))
    pivots[2] = 6
    with pytest.raises(RuntimeError, match="pivots must lie between"):
        on_device(linalg.lu_solve, factors, pivots, factors)


def test_a_diagonal_matrix_keeps_its_exact_eigenvalues():
    for values in (torch.tensor([1e-9, -3, 0]), torch.tensor([1e20, 2, 2, 0, -1e-20, 5])):
        assert on_device(linalg.eigvalsh, values.diag()).equal(values.sort().values)


def test_rank_and_shortest_solution():
    a, b = torch.randn(8, 20, 6) @ torch.randn(8, 6, 13), torch.randn(8, 20, 2)
    found, expected = on_device(linalg.lstsq, a, b), linalg.lstsq(exact(a), exact(b), 1e-5, driver="gelsd")
    assert found.rank.tolist() == [6] * 8
    assert relative_error(found.solution, expected.solution) < 1e-5


def test_a_determinant_overflows_only_if_its_value_does():
    assert on_device(linalg.det, torch.tensor([1e30, 1e30, -1e-30, 1e-30, 2]).diag()).item() == pytest.approx(-2)


@pytest.mark.slow
def test_ops_that_do_not_wait_can_be_captured():
    def step(a):
        factors = (
            linalg.solve_ex(a, a.mT),
            linalg.inv_ex(a),
            linalg.cholesky_ex(a),
            linalg.lu_factor_ex(a),
            linalg.qr(a),
        )
        return factors, linalg.det(a), linalg.solve_triangular(a, a, upper=True)

    a, graph = torch.eye(7).to("ocl"), torch.ocl.Graph()
    with torch.ocl.graph(graph):
        results = step(a)
    a.copy_(hermitian(torch.randn(7, 7)))
    graph.replay()
    torch.testing.assert_close(results, step(a), rtol=0, atol=0)


@pytest.mark.slow
def test_exponentials_of_any_norm():
    noise = torch.randn(5, 9, 9)
    a = (noise - noise.mT) * torch.tensor([0, 1e-4, 0.1, 1, 30]).view(5, 1, 1)
    assert_small(on_device(linalg.matrix_exp, a) - linalg.matrix_exp(exact(a)), norm(a).clamp(min=1), usual_bound(a))


@pytest.mark.slow
def test_a_lower_precision_level_changes_nothing():
    a = torch.randn(70, 70).to("ocl")
    functions = linalg.inv, linalg.matrix_exp, linalg.pinv, lambda a: linalg.svd(a).U
    results = []
    for level in ("highest", "default"):
        with on_device_only(), settings.scoped(precision=level, emulate_passes=True):
            results.append([function(a) for function in functions])
    assert all(map(torch.equal, *results))


@pytest.mark.slow
@pytest.mark.parametrize("factor", [lu.factor, qr.factor, lambda p, a: spectral.svd(p, a, a.sizes[1])])
def test_launches_and_memory_grow_as_they_should(factor):
    for size in (128, 1280):
        p = Builder(card(90))
        factor(p, identity(p, 1, size, size, torch.float32))
        assert len(p.launches) <= 6 * size
        assert p.finish().workspace <= 24 * 4 * size**2
