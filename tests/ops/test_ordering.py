import random

import pytest
import torch
from support import assert_matches_cpu, on_device_only, relative_error


def with_ties_and_specials(*sizes):
    values = torch.tensor([-torch.inf, -2.5, -0.0, 0.0, 1.0, 3.0, torch.inf, torch.nan, -torch.nan])
    return values[torch.randint(len(values), sizes)]


def test_sort_is_stable_with_nan_last(kernel_kind):
    choose = random.Random(0)
    for length in (0, 1, 33, 256, 257, 5000, *(choose.randrange(3000) for _ in range(4))):
        x = with_ties_and_specials(length, 3)
        assert_matches_cpu(torch.sort, x, dim=0, stable=True, descending=choose.random() < 0.5)


def test_sort_keeps_all_64_bits():
    x = torch.randint(-5, 5, (200,)) + torch.randint(-2, 2, (200,)) * (1 << 61)
    assert_matches_cpu(torch.sort, x, stable=True)


def test_topk(kernel_kind):
    x = torch.randperm(2 * 5003).float().view(2, 5003)
    for k in (0, 1, 50, 1500, 5003):
        assert_matches_cpu(torch.topk, x, k, largest=k != 50)


def test_order_statistics():
    x = torch.randn(4, 70)
    assert_matches_cpu(torch.kthvalue, x, 3, 0, keepdim=True)
    assert_matches_cpu(torch.mode, x[:, :12].round())
    x[1, 5] = torch.nan
    assert_matches_cpu(torch.median, x, 1)
    assert_matches_cpu(torch.nanmedian, x, 1)


@pytest.mark.parametrize("length", [16001, pytest.param(50257, marks=pytest.mark.slow)])
def test_cumsum_is_accurate_over_long_rows(kernel_kind, length):
    for sizes, dim in (((2, length), 1), ((300, 33), 0), ((3, 17, 2), 1)):
        x = torch.rand(sizes)
        with on_device_only():
            assert relative_error(x.to("ocl").cumsum(dim), x.double().cumsum(dim)) < 5e-7


def test_cummax_keeps_the_last_tie_and_nan():
    x = torch.randint(200, (2, 700)).float()
    x[1, [300, 600]] = torch.nan
    assert_matches_cpu(torch.cummax, x, 1)


@pytest.mark.slow
def test_logcumsumexp_handles_infinities():
    x = torch.tensor([[-torch.inf, -torch.inf, 1, 200, -3], [0, torch.inf, torch.inf, torch.nan, 0]])
    assert_matches_cpu(torch.logcumsumexp, x, 1)


def test_searches():
    boundaries, values = torch.randint(9, (3, 12)).sort().values.float(), with_ties_and_specials(3, 20)
    assert_matches_cpu(torch.searchsorted, boundaries, values)
    assert_matches_cpu(torch.bucketize, values, boundaries[0], right=True)
    assert_matches_cpu(torch.isin, values, torch.tensor([torch.nan, 3, 0]))


def test_unique():
    x = torch.randint(3, (40, 3))
    assert_matches_cpu(torch.unique, x, return_inverse=True, return_counts=True)
    assert_matches_cpu(torch.unique_consecutive, x, return_inverse=True, return_counts=True)


@pytest.mark.slow
def test_unique_slices_bincount_and_repeats():
    x = torch.randint(3, (40, 3))
    assert_matches_cpu(torch.unique, x, dim=0, return_inverse=True, return_counts=True)
    assert_matches_cpu(torch.bincount, x[:, 0], torch.randn(40), minlength=5)
    assert_matches_cpu(torch.repeat_interleave, torch.randn(40), x[:, 1])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_histc_rounds_as_the_cpu_does(dtype):
    assert_matches_cpu(torch.histc, torch.randn(500, dtype=dtype), 100, -1, 2)


@pytest.mark.parametrize("options", [(8, 0, 7), (5, 0, 0), (3, -2, 4)])
def test_histc_counts_integers_as_cuda_does(options):
    values = torch.randint(-3, 11, (300,), dtype=torch.int32)
    with on_device_only():
        counts = torch.histc(values.to("ocl"), *options)
    torch.testing.assert_close(counts.cpu(), torch.histc(values.double(), *options).int())


def test_logcumsumexp_keeps_small_terms_beside_a_large_one():
    x = torch.full((4, 600), 1e4)
    x[1, :70], x[2, 9:11], x[3, 300] = -torch.inf, torch.inf, torch.nan
    assert_matches_cpu(torch.logcumsumexp, x, 1, rtol=0, atol=2e-3)


def test_randperm_is_a_seeded_permutation():
    with on_device_only():
        first, second = (torch.randperm(500, device="ocl").cpu() for _ in range(2))
        torch.manual_seed(0)
        again = torch.randperm(500, device="ocl").cpu()
    assert first.sort().values.tolist() == list(range(500))
    assert torch.equal(first, again) and not torch.equal(first, second)


@pytest.mark.parametrize("replacement", [True, False])
def test_multinomial_follows_its_weights(replacement):
    weights = torch.tensor([0, 1, 0, 3, 6, 0.0])
    with on_device_only():
        draws = weights.to("ocl").expand(20000, 6).multinomial(2, replacement).cpu()
    torch.testing.assert_close(draws[:, 0].bincount(minlength=6) / 20000, weights / 10, atol=0.015, rtol=0)
    assert weights[draws].all()
    assert (draws[:, 0] == draws[:, 1]).any() == replacement


@pytest.mark.parametrize("replacement", [True, False])
@pytest.mark.parametrize("weights", [[0.0, 0.0], [2.0, -1.0], [1.0, torch.nan]])
def test_multinomial_refuses_a_bad_distribution(weights, replacement):
    with pytest.raises(RuntimeError, match="probabilit"):
        torch.tensor(weights, device="ocl").multinomial(2, replacement).cpu()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.float16, torch.bfloat16, torch.float64])
def test_other_dtypes(kernel_kind, dtype):
    x = torch.randint(-3, 4, (2, 1300)).to(dtype)
    assert_matches_cpu(torch.sort, x, stable=True, descending=True)
    assert_matches_cpu(torch.cumsum, x, 1)
    assert_matches_cpu(torch.cummin, x, 1)
