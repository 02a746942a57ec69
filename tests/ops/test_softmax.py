import pytest
import torch
from support import assert_matches_cpu

from torch_ocl.runtime.limits import limited


@pytest.mark.parametrize(
    ("sizes", "dim"),
    [((9, 1003), 1), pytest.param((3, 17, 8), 1, marks=pytest.mark.slow)],
    ids=["ragged rows", "columns"],
)
def test_log_softmax(kernel_kind, sizes, dim):
    assert_matches_cpu(torch.log_softmax, (torch.randn(sizes) * 5).requires_grad_(), dim, rtol=1e-5, atol=2e-5)


def test_softmax(kernel_kind):
    assert_matches_cpu(torch.softmax, torch.randn(4, 5, 64, requires_grad=True), -1)


@pytest.mark.parametrize("function", [torch.softmax, torch.ops.aten._safe_softmax])
def test_masks_and_special_values(kernel_kind, function):
    x = torch.randn(6, 64)
    x[0], x[1, :40], x[2] = -torch.inf, -torch.inf, torch.finfo().min
    x[3, 9], x[4, 63], x[5, 7] = torch.nan, torch.inf, 1e30
    assert_matches_cpu(function, x, 1)


@pytest.mark.parametrize(
    ("length", "dtype"),
    [
        (7, torch.float32),
        pytest.param(13, torch.float32, marks=pytest.mark.slow),
        pytest.param(3, torch.bfloat16, marks=pytest.mark.slow),
    ],
)
def test_many_tiny_rows(length, dtype):
    rows = 256 * torch.ocl.get_device_properties().multi_processor_count + 77
    with limited(kind="gpu"):
        assert_matches_cpu(torch.softmax, torch.randn(rows, length, dtype=dtype), 1)
