import random

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_cpu

from torch_ocl.runtime.limits import limited

FORMATS = pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])


def image(*sizes, memory_format=torch.contiguous_format):
    return torch.randn(sizes).contiguous(memory_format=memory_format).requires_grad_()


@FORMATS
def test_max_pool_keeps_the_first_of_equals_and_nan(kernel_kind, memory_format):
    x = image(2, 8, 9, 12, memory_format=memory_format).detach().round()
    x[0, 0, 2, 3:5], x[1, 1] = torch.nan, -torch.inf
    assert_matches_cpu(F.max_pool2d, x.requires_grad_(), 3, 2, 1, return_indices=True)


@FORMATS
def test_adaptive_average(kernel_kind, memory_format):
    assert_matches_cpu(F.adaptive_avg_pool2d, image(2, 4, 5, 8, memory_format=memory_format), (7, 3))


@pytest.mark.parametrize("width", [11, 14])
def test_neighbouring_16_bit_windows_keep_their_own_edges(width):
    x = torch.randn(2, 3, 5, width).round().bfloat16()
    with limited(kind="gpu"):
        assert_matches_cpu(F.avg_pool2d, x, 3, 2, 1, ceil_mode=True, count_include_pad=False)
        assert_matches_cpu(F.max_pool2d, x, 3, 2, 1, ceil_mode=True, return_indices=True)


@FORMATS
def test_rows_that_end_within_a_vector(memory_format):
    x = image(2, 70, 5, 21, memory_format=memory_format)
    assert_matches_cpu(F.max_pool2d, x, 3, 2, 1)
    assert_matches_cpu(F.avg_pool2d, x, 4, 2, 1)


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_unpadded_windows_stop_at_the_edge(ceil_mode):
    for length in (45, 47, 48):
        x = torch.randn(2, 3, length).round()
        x[0, 1, 6] = torch.nan
        assert_matches_cpu(F.max_pool1d, x, 4, ceil_mode=ceil_mode, return_indices=True)
        assert_matches_cpu(F.max_pool1d, x, 3, 2, dilation=2, ceil_mode=ceil_mode, return_indices=True)


def test_three_dimensions():
    assert_matches_cpu(F.max_pool3d, image(2, 6, 7, 8), (2, 3, 4), 2, 1, (2, 1, 1), ceil_mode=True)


@pytest.mark.parametrize("cases", [1, pytest.param(40, marks=pytest.mark.slow)])
def test_random_windows(kernel_kind, cases):
    rng = random.Random(0)
    for _ in range(cases):
        memory_format = rng.choice([torch.contiguous_format, torch.channels_last])
        x = image(2, rng.choice([1, 3, 8, 70]), rng.randint(5, 9), rng.randint(5, 30), memory_format=memory_format)
        size = [rng.randint(1, 4) for _ in range(2)]
        geometry = size, [rng.randint(1, 3) for _ in size], [rng.randint(0, side // 2) for side in size]
        assert_matches_cpu(F.avg_pool2d, x, *geometry, rng.random() < 0.5, rng.random() < 0.5)
        assert_matches_cpu(F.max_pool2d, x, *geometry, ceil_mode=rng.random() < 0.5)


def test_a_window_larger_than_the_input_raises():
    with pytest.raises(RuntimeError, match="too small"):
        F.max_pool2d(torch.ones(1, 1, 2, 2).to("ocl"), 3)


def test_fractional_pooling():
    assert_matches_cpu(F.fractional_max_pool2d, image(2, 3, 11, 9), 3, (6, 4), _random_samples=torch.rand(2, 3, 2))
    assert_matches_cpu(
        F.fractional_max_pool3d, image(1, 2, 9, 8, 11), 2, (4, 5, 6), _random_samples=torch.rand(1, 2, 3)
    )


def test_unpooling():
    y, indices = F.max_pool2d(torch.randn(2, 3, 6, 8), 2, return_indices=True)
    assert_matches_cpu(F.max_unpool2d, y.requires_grad_(), indices, 2)
