"""The convolution ops against the CPU: values, strides, gradients and errors."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_cpu

from torch_ocl.runtime.native import core

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@pytest.fixture(autouse=True)
def few_programs(monkeypatch):
    """The ops do the same for every solver, and this one serves all shapes with a few builds."""
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", "direct")
    core.clear_routes()
    yield
    core.clear_routes()


def leaf(*sizes, channels_last=False, dtype=torch.float32):
    tensor = torch.randn(sizes, dtype=dtype)
    return (tensor.to(memory_format=CHANNELS_LAST[len(sizes)]) if channels_last else tensor).requires_grad_()


@pytest.mark.parametrize(
    "function, input, weight, channels, options",
    [
        (F.conv1d, (2, 4, 11), (6, 2, 3), 6, {"stride": 2, "groups": 2}),
        (F.conv2d, (2, 3, 9, 8), (5, 3, 3, 2), 5, {"padding": (1, 2), "dilation": (2, 1)}),
        (F.conv2d, (3, 9, 8), (5, 3, 3, 3), 5, {"padding": "same"}),
        (F.conv3d, (2, 2, 5, 6, 4), (3, 2, 2, 3, 1), 3, {"stride": (1, 2, 3), "padding": 1}),
        (F.conv_transpose1d, (2, 4, 5), (4, 3, 3), 3, {"stride": 3, "output_padding": 2}),
        (F.conv_transpose2d, (2, 4, 5, 4), (4, 3, 3, 2), 6, {"stride": 2, "padding": 1, "groups": 2}),
        (F.conv_transpose2d, (1, 2, 5, 4), (2, 3, 3, 3), 3, {"dilation": 3, "output_padding": 2}),
        (F.conv_transpose3d, (1, 2, 3, 4, 2), (2, 3, 2, 2, 2), 3, {"stride": 2}),
    ],
)
def test_values_and_gradients(function, input, weight, channels, options):
    assert_matches_cpu(function, leaf(*input), leaf(*weight), leaf(channels), **options, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("input_last, weight_last", [(True, False), (False, True), (True, True)])
def test_either_operand_makes_the_result_channels_last(input_last, weight_last):
    input, weight = leaf(2, 4, 6, 5, channels_last=input_last), leaf(3, 4, 3, 3, channels_last=weight_last)
    assert_matches_cpu(F.conv2d, input, weight, leaf(3), rtol=1e-5, atol=2e-5)


def test_a_sequence_takes_the_layout_of_its_weight():
    assert_matches_cpu(F.conv1d, torch.randn(2, 7, 4).mT, torch.randn(5, 4, 3))
    assert_matches_cpu(F.conv1d, torch.randn(2, 4, 7), torch.randn(5, 3, 4).mT)


def test_operands_with_gaps_and_offsets():
    input, weight, bias = torch.randn(2, 4, 7, 13)[:, 1:, :, 1::2], torch.randn(5, 3, 3, 3).mT, torch.randn(11)[1::2]
    assert_matches_cpu(F.conv2d, input, weight, bias, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8])
def test_integers_wrap_as_on_the_cpu(dtype):
    input, weight = (torch.randint(100, sizes, dtype=dtype) for sizes in [(2, 3, 6, 5), (4, 3, 2, 2)])
    assert_matches_cpu(F.conv2d, input, weight)


@pytest.mark.parametrize("input, weight", [((0, 3, 5, 5), (4, 3, 3, 3)), ((2, 0, 5, 5), (4, 0, 3, 3))])
def test_empty_inputs(input, weight):
    assert_matches_cpu(F.conv2d, leaf(*input), leaf(*weight), leaf(4))


@pytest.mark.parametrize(
    "function, input, weight, options",
    [
        (F.conv2d, (1, 3, 5, 5), (4, 2, 3, 3), {}),
        (F.conv2d, (1, 3, 2, 5), (4, 3, 3, 3), {}),
        (F.conv2d, (1, 4, 5, 5), (3, 2, 3, 3), {"groups": 2}),
        (F.conv2d, (1, 3, 5, 5), (4, 3, 3, 3), {"stride": 0}),
        (F.conv2d, (1, 3, 5, 5), (4, 3, 3, 3), {"padding": -1}),
        (F.conv2d, (1, 3, 5, 5), (4, 3, 3), {}),
        (F.conv_transpose2d, (1, 3, 5, 5), (3, 4, 3, 3), {"output_padding": 1}),
    ],
)
def test_wrong_arguments_raise_the_error_of_the_cpu(function, input, weight, options):
    with pytest.raises(RuntimeError) as expected:
        function(torch.ones(input), torch.ones(weight), **options)
    with pytest.raises(RuntimeError) as actual:
        function(torch.ones(input, device="ocl"), torch.ones(weight, device="ocl"), **options)
    assert str(actual.value) == str(expected.value)
