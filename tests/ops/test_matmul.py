import pytest
import torch
from support import assert_matches_cpu

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def learned(*sizes):
    return torch.randn(*sizes, requires_grad=True)


@pytest.mark.usefixtures("kernel_kind")
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (torch.nn.functional.linear, [(3, 11, 21), (35, 21), (35,)]),
        (torch.bmm, [(3, 19, 21), (3, 21, 35)]),
        (torch.mv, [(19, 21), (21,)]),
        (torch.dot, [(301,), (301,)]),
    ],
)
def test_products_and_their_gradients(function, shapes):
    assert_matches_cpu(function, *(learned(*shape) for shape in shapes), **CLOSE)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (torch.addmm, [(19, 1), (19, 21), (21, 35)]),
        (torch.baddbmm, [(3, 19, 35), (3, 19, 21), (3, 21, 35)]),
        (torch.addbmm, [(35,), (3, 19, 21), (3, 21, 35)]),
        (torch.addmv, [(19,), (19, 21), (21,)]),
        (torch.addmm, [(19, 35), (19, 0), (0, 35)]),
        (torch.addmm, [(35,), (0, 21), (21, 35)]),
    ],
)
def test_scaled_sums(function, shapes):
    assert_matches_cpu(function, *(torch.randn(shape) for shape in shapes), alpha=0.5, beta=-2, **CLOSE)


@pytest.mark.parametrize(("k", "use_gelu"), [(4, False), (0, False), (4, True)])
def test_a_product_with_its_activation(k, use_gelu):
    bias, a, b = torch.randn(5), torch.randn(3, k), torch.randn(k, 5)
    bias[0] = torch.nan
    assert_matches_cpu(torch._addmm_activation, bias, a, b, beta=2, use_gelu=use_gelu)


def test_zero_beta_ignores_nans():
    assert_matches_cpu(torch.addmm, torch.full((5, 7), torch.nan), torch.randn(5, 3), torch.randn(3, 7), beta=0)


@pytest.mark.usefixtures("kernel_kind")
def test_views_in_and_out():
    a, b, out = torch.randn(40, 50)[1::2, 3::3], torch.randn(1, 9).expand(16, 9), torch.zeros(30, 30)
    assert_matches_cpu(lambda a, b, out: torch.mm(a, b, out=out[2:11, 1:21].T), a, b, out, **CLOSE)
    assert_matches_cpu(lambda square: square.addmm_(square.clone(), square.clone()), torch.randn(9, 9), **CLOSE)


@pytest.mark.usefixtures("kernel_kind")
@pytest.mark.parametrize("dtype", [torch.int64, torch.int8])
def test_integers_are_exact(dtype):
    a, b = (torch.randint(-(2**30), 2**30, (19, 19)).to(dtype) for _ in range(2))
    assert_matches_cpu(torch.mm, a, b)


@pytest.mark.parametrize("other", [torch.randn(4, 5), torch.randn(3), torch.randn(3, 5).half()])
def test_errors_are_pytorchs_own(other):
    with pytest.raises(RuntimeError) as expected:
        torch.mm(torch.randn(2, 3), other)
    with pytest.raises(RuntimeError) as actual:
        torch.mm(torch.randn(2, 3).ocl(), other.ocl())
    assert str(actual.value) == str(expected.value)
