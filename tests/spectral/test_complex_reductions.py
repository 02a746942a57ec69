import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_cpu

CLOSE = {"rtol": 2e-5, "atol": 1e-4}
DTYPES = pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)


def noise(*sizes, dtype=torch.complex64, **options):
    return torch.randn(*sizes, dtype=dtype, **options)


@pytest.fixture(params=[False, True])
def deterministic(request):
    torch.use_deterministic_algorithms(request.param)
    yield
    torch.use_deterministic_algorithms(False)


def test_sums_and_norms():
    assert_matches_cpu(lambda z: (z.sum(1), z.norm(), z[0, 0].sum(), z.cumsum(1)), noise(5, 37), **CLOSE)


def test_colliding_sums_by_index():
    assert_matches_cpu(torch.index_add, noise(4, 3), 0, torch.tensor([1, 3, 1, 1]), noise(4, 3))


@pytest.mark.slow
@DTYPES
def test_long_reductions(kernel_kind, dtype):
    def reduce(z):
        return z.mean(), z.sum(0), torch.var_mean(z, 1), z.std(), z.norm(1, 1, True), z.count_nonzero(1), z.any()

    assert_matches_cpu(reduce, noise(3, 20_000, dtype=dtype), **CLOSE)


@pytest.mark.slow
@DTYPES
def test_long_products_and_scans(kernel_kind, dtype):
    z = noise(3, 700, dtype=dtype).sgn()
    assert_matches_cpu(lambda z: (z.prod(), z.prod(1), z.cumprod(1), z.cumsum(1)), z, rtol=1e-4, atol=1e-4)
    assert_matches_cpu(lambda z: z.logcumsumexp(1).exp(), z, rtol=1e-4, atol=1e-3)


@pytest.mark.slow
def test_a_product_stays_in_range_however_it_is_grouped(kernel_kind):
    z = torch.tensor([1e-30j, *[1] * 299, 1e30, 1e30j, *[1] * 298, 1e-30])
    assert_matches_cpu(lambda z: (z.prod(), z.cumprod(0)), z)


@pytest.mark.slow
def test_a_dtype_may_make_a_reduction_complex():
    x = torch.randn(4, 5)
    for op in (torch.sum, torch.mean, torch.prod, torch.cumsum, torch.cumprod):
        assert_matches_cpu(op, x, 1, dtype=torch.complex64)
    assert_matches_cpu(torch.sum, x, 1, out=torch.empty(4, dtype=torch.complex64))


@pytest.mark.slow
@DTYPES
def test_indexing_and_its_gradients(kernel_kind, dtype, deterministic):
    def use(z, rows):
        moved = z.index_copy(0, rows[:2], z[2:4]), z.masked_scatter(z.real > 0, z), F.pad(z, (2, 1), mode="reflect")
        return z[rows], z.gather(0, rows[:, None].expand(-1, 7)), z.nonzero(), *moved

    assert_matches_cpu(use, noise(5, 7, dtype=dtype, requires_grad=True), torch.tensor([1, 3, 1, 1, 0]))
