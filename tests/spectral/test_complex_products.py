import math
import random

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_cpu

CLOSE = {"rtol": 1e-5, "atol": 3e-5}


def noise(*sizes, dtype=torch.complex64, **options):
    return torch.randn(*sizes, dtype=dtype, **options)


def test_a_product_and_its_gradients():
    assert_matches_cpu(torch.mm, noise(9, 14, requires_grad=True), noise(14, 11, requires_grad=True), **CLOSE)


def test_an_addend_with_beta_zero_is_not_read():
    assert_matches_cpu(
        torch.addmm, torch.full((9, 11), complex(math.nan)), noise(9, 14), noise(14, 11), beta=0, **CLOSE
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_any_layout_conjugation_and_factors(kernel_kind, dtype):
    rng = random.Random(0)

    def operand(rows, columns):
        kind = rng.randrange(4)
        if kind == 3:
            return noise(rows, columns, dtype=dtype).expand(2, -1, -1)
        whole = noise(2, columns, 2 * rows, dtype=dtype).mT if kind else noise(2, 2 * rows, columns, dtype=dtype)
        return whole[:, ::2] if kind == 2 else whole[:, :rows]

    for _ in range(14):
        m, k, n = (rng.choice([1, 6, 33]) for _ in range(3))
        flips = [rng.random() < 0.5 for _ in range(3)]
        factors = {"alpha": rng.choice([1, 0.5, 1 - 2j]), "beta": rng.choice([1, -2, 3j])}

        def product(*tensors, flips=flips, factors=factors):
            return torch.baddbmm(*(x.conj() if flip else x for x, flip in zip(tensors, flips, strict=True)), **factors)

        assert_matches_cpu(product, operand(m, n), operand(m, k), operand(k, n), **CLOSE)


@pytest.mark.slow
def test_vectors_empty_sums_and_destinations():
    matrix, vector = noise(5, 7), noise(7)
    assert_matches_cpu(lambda a, v: (a.conj() @ v, v.conj() @ a.T, v.dot(v.conj()), v.vdot(v)), matrix, vector, **CLOSE)
    assert_matches_cpu(torch.addmm, matrix, noise(5, 0), noise(0, 7), beta=2j)
    assert_matches_cpu(lambda c, a: c.conj().addmm_(a, a.mH), noise(5, 5), matrix, **CLOSE)


@pytest.mark.slow
def test_convolution_and_its_gradients():
    tensors = (noise(*sizes, requires_grad=True) for sizes in ((2, 3, 8, 8), (4, 3, 3, 3), (4,)))
    assert_matches_cpu(F.conv2d, *tensors, padding=1, rtol=1e-4, atol=1e-4)
