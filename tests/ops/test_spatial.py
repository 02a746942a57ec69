import random

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_cpu, on_device_only

from torch_ocl.runtime.limits import limited

slow = pytest.mark.slow


def images(*sizes, channels_last=False):
    x = torch.randn(sizes)
    return (x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x).requires_grad_()


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize("rank", [pytest.param(1, marks=slow), 2, pytest.param(3, marks=slow)])
def test_padding_and_cropping(kernel_kind, mode, rank):
    choose = random.Random(0)
    for attempt in range(12):
        sizes = [choose.randint(1, 6 if attempt < 6 else 15) for _ in range(rank)]
        padding = [choose.randint(-((size - 1) // 2), size - 1) for size in reversed(sizes) for _ in range(2)]
        assert_matches_cpu(F.pad, images(2, 3, *sizes, channels_last=attempt % 2), padding, mode)


@pytest.mark.parametrize(
    ("rank", "options"),
    [
        (2, {"mode": "nearest"}),
        (2, {"mode": "bilinear"}),
        (2, {"mode": "bicubic", "align_corners": True}),
        (2, {"mode": "bicubic", "antialias": True}),
        pytest.param(2, {"mode": "nearest-exact"}, marks=slow),
        pytest.param(1, {"mode": "linear"}, marks=slow),
        pytest.param(3, {"mode": "trilinear", "align_corners": True}, marks=slow),
    ],
)
def test_interpolation(kernel_kind, rank, options):
    choose = random.Random(0)
    for attempt in range(8):
        x = images(
            2, 3 if attempt < 4 else 17, *(choose.randint(3, 12) for _ in range(rank)), channels_last=attempt % 2
        )
        size = [choose.randint(2, 20) for _ in range(rank)]
        target = {"size": size} if attempt % 3 else {"scale_factor": choose.choice([0.7, 1.7, 2])}
        assert_matches_cpu(F.interpolate, x, **target, **options, rtol=1e-5, atol=2e-5)


@slow
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_bytes_interpolate_to_within_rounding(kernel_kind, mode):
    """The CPU rounds its weights to 16 bits, so each of the two passes may differ by one."""
    x = torch.randint(256, (1, 3, 20, 30), dtype=torch.uint8)
    assert_matches_cpu(F.interpolate, x, (13, 41), mode=mode, antialias=True, rtol=0, atol=2)


@pytest.mark.parametrize(
    ("rank", "mode"),
    [(2, "bilinear"), *(pytest.param(*case, marks=slow) for case in [(2, "nearest"), (2, "bicubic"), (3, "bilinear")])],
)
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_grid_sample(rank, mode, padding, align_corners):
    x, grid = images(2, 3, *(4, 5, 6)[:rank]), (torch.randn(2, *(3, 7, 2)[:rank], rank) * 1.5).requires_grad_()
    assert_matches_cpu(F.grid_sample, x, grid, mode, padding, align_corners, rtol=1e-4, atol=1e-4)


@slow
def test_grid_sample_keeps_16_bit_coordinates_in_float32():
    """The CPU rounds them to 16 bits at each step, so its float32 result is the reference."""
    x, grid = torch.randn(2, 3, 5, 20).bfloat16(), torch.randn(2, 13, 10, 2).bfloat16()
    with on_device_only():
        actual = F.grid_sample(x.to("ocl"), grid.to("ocl"), align_corners=False).cpu()
    torch.testing.assert_close(actual, F.grid_sample(x.float(), grid.float(), align_corners=False).bfloat16())


def test_a_wild_grid_samples_nothing():
    grid = torch.tensor([1e30, -1e30, 3e9, 0]).view(1, 1, 2, 2)
    assert not F.grid_sample(torch.ones(1, 1, 3, 3, device="ocl"), grid.to("ocl"), align_corners=False).cpu().any()


@pytest.mark.parametrize("cases", [3, pytest.param(60, marks=slow)])
def test_random_folds(cases):
    choose = random.Random(0)
    for _ in range(cases):
        size, dilation, padding, stride = ([choose.randint(low, 3) for _ in "hw"] for low in (1, 1, 0, 1))
        assert_matches_cpu(F.unfold, images(2, 2, 9, choose.randint(7, 30)), size, dilation, padding, stride)
        assert_matches_cpu(torch.Tensor.unfold, images(2, 90), 1, choose.randint(1, 40), choose.randint(1, 9))


def test_sliding_windows(kernel_kind):
    assert_matches_cpu(F.unfold, images(2, 3, 7, 9), (2, 3), (2, 1), (1, 2), (1, 2))
    for size, step in ((3, 1), (2, 4)):
        assert_matches_cpu(torch.Tensor.unfold, images(2, 11, 3), 1, size, step)


@pytest.mark.parametrize("channels_last", [False, pytest.param(True, marks=slow)])
def test_shuffles(channels_last):
    x = images(2, 8, 4, 6, channels_last=channels_last)
    assert_matches_cpu(F.pixel_shuffle, x, 2)
    assert_matches_cpu(F.channel_shuffle, x, 4)


@pytest.mark.slow
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.pad(x, (2, 3, -1, 4), "reflect"),
        lambda x: F.pad(x, (2, 3, 90, 4), "replicate"),
        lambda x: F.interpolate(x, scale_factor=2),
        lambda x: F.interpolate(x, (64, 40), mode="bicubic"),
    ],
    ids=["reflect", "replicate", "nearest", "bicubic"],
)
def test_planes_that_end_within_a_bundle(function, layout):
    x = torch.randn(5, 3, 32, 20, dtype=torch.float64).contiguous(memory_format=layout)
    with limited(kind="gpu", compute_units=1):
        assert_matches_cpu(function, x.requires_grad_())


@pytest.mark.slow
def test_bundles_of_bytes_are_rounded_as_single_planes_are():
    x = torch.randint(256, (1, 3, 40, 30), dtype=torch.uint8).to("ocl")
    with limited(kind="gpu", compute_units=1):
        whole, *planes = (F.interpolate(part, (50, 45), mode="bicubic").cpu() for part in (x, *x.split(1, 1)))
    assert torch.equal(whole, torch.cat(planes, 1))
