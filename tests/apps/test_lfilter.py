"""The kernel behind torchaudio's `lfilter`, against the CPU's."""

import random

import pytest
import torch
from support import assert_matches_cpu
from torchaudio.functional import lfilter

import torch_ocl
from torch_ocl.ops.audio import recursive_filter


def stable(channels, order, dtype=torch.float32):
    feedback = (2 * torch.rand(channels, order, dtype=dtype) - 1) / order
    feedback[:, 0] = 1
    return feedback


def loop(x, weights, padded):
    torch.ops.torchaudio._lfilter_core_loop(x, weights, padded)


@pytest.mark.parametrize("order", [3, 40, *(pytest.param(order, marks=pytest.mark.slow) for order in (1, 2, 25))])
def test_any_sizes_and_earlier_outputs_in_several_launches(order, monkeypatch):
    monkeypatch.setattr(recursive_filter, "STEPS_IN_LAUNCH", 19 * order)
    draw = random.Random(order)
    for samples in (0, 1, *(draw.randrange(2, 90) for _ in range(8))):
        batch, channels = draw.randint(1, 3), draw.randint(1, 3)
        x, padded = torch.randn(batch, channels, samples), torch.randn(batch, channels, samples + order - 1)
        assert_matches_cpu(loop, x, stable(channels, order).flip(1), padded)


def test_launches_do_not_grow_with_each_sample():
    x, feedback = torch.randn(2, 4000), stable(1, 3)[0]
    with torch_ocl.profile() as profile:
        filtered = lfilter(x.to("ocl"), feedback.to("ocl"), feedback.flip(0).to("ocl"), clamp=False)
    torch.testing.assert_close(filtered.cpu(), lfilter(x, feedback, feedback.flip(0), clamp=False))
    assert sum(row.launches for row in profile.by_op()) < 30


@pytest.mark.slow
def test_strided_tensors_and_float64(kernel_kind):
    for dtype in (torch.float32, torch.float64)[: 1 + torch.ocl.get_device_properties().fp64]:
        x, weights = torch.randn(2, 3, 50, dtype=dtype), stable(3, 4, dtype).flip(1)
        expected, padded = torch.zeros(2, 3, 53, dtype=dtype), torch.zeros(53, 3, 2, dtype=dtype).to("ocl")
        loop(x, weights, expected)
        loop(x.mT.contiguous().to("ocl").mT, weights.to("ocl"), padded.permute(2, 1, 0))
        torch.testing.assert_close(padded.cpu().permute(2, 1, 0), expected)


def test_wrong_sizes_are_refused():
    x, weights = torch.zeros(1, 2, 8).to("ocl"), torch.ones(2, 3).to("ocl")
    with pytest.raises(RuntimeError, match="wrong size"):
        loop(x, weights, torch.zeros(1, 2, 5).to("ocl"))
