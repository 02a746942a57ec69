"""Sorts, selections, scans and compactions at the sizes where they change their method or cross a tile's edge."""

import dataclasses
import random

import pytest
import torch
from support import assert_matches_cpu, on_device_only, pose_as

from torch_ocl.plan.dtypes import BITS
from torch_ocl.runtime import devices
from torch_ocl.runtime.limits import limited

slow = pytest.mark.slow
DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.half, torch.bfloat16, torch.double)
EACH_DTYPE = [torch.float32, *(pytest.param(dtype, marks=slow) for dtype in DTYPES)]


@pytest.fixture(params=["cpu", *(pytest.param(name, marks=slow) for name in ("gpu", "small groups", "many cores"))])
def device_shape(request, monkeypatch):
    """The methods are chosen by the device's size, so that is fixed too."""
    kind, group, units = {
        "cpu": ("cpu", 1 << 20, 2),
        "gpu": ("gpu", 1 << 20, 2),
        "small groups": ("gpu", 64, 1),
        "many cores": ("cpu", 1 << 20, 64),
    }[request.param]
    if units > 2:
        pose_as(monkeypatch, dataclasses.replace(devices.device().capabilities, compute_units=units))
    with limited(kind=kind, work_group=group, compute_units=units):
        yield


def awkward(dtype, *sizes):
    """Any bits, among them NaNs and denormals, mixed with many ties."""
    bits = torch.randint(256, (*sizes, dtype.itemsize), dtype=torch.uint8).view(dtype).squeeze(-1)
    ties = [-torch.inf, -0.0, 0.0, 1.0, torch.inf, torch.nan, -torch.nan] if dtype.is_floating_point else [0, 1, 127]
    return bits.where(torch.rand(sizes) < 0.5, torch.tensor(ties, dtype=dtype)[torch.randint(len(ties), sizes)])


def assert_picks(results, x, indices):
    """The values must be the input's own bits. The CPU's gather would change those of a 16-bit NaN."""
    bits = BITS[x.dtype.itemsize]
    assert results.indices.cpu().equal(indices)
    assert results.values.cpu().view(bits).equal(x.view(bits).gather(1, indices))


def sizes_for(dtype):
    """Rows of one run, of a few, and of several tiles."""
    return (301, 5), (3, 2049), (2, 8200 if dtype.itemsize < 8 else 70_001)


@pytest.mark.parametrize("dtype", EACH_DTYPE)
def test_sort_is_stable_and_moves_bits(device_shape, dtype):
    for number, sizes in enumerate((*sizes_for(dtype), (1, 3 * 3840), (1, 70_000))):
        x, descending = awkward(dtype, *sizes), number % 2 == 0
        with on_device_only():
            results = x.to("ocl").sort(stable=True, descending=descending)
        assert_picks(results, x, x.sort(stable=True, descending=descending).indices)


@pytest.mark.parametrize("dtype", EACH_DTYPE)
def test_selections_agree_with_a_stable_sort(device_shape, dtype):
    choose = random.Random(0)
    for rows, length in sizes_for(dtype):
        x = awkward(dtype, rows, length)
        x[0] = x[0].sort().values  # each element beats all before it
        for k in (1, 2, length // 2, length, choose.randint(1, length), choose.randint(1, min(length, 200))):
            largest = choose.random() < 0.5
            with on_device_only():
                top, kth = x.to("ocl").topk(k, largest=largest), x.to("ocl").kthvalue(k, keepdim=True)
            assert_picks(top, x, x.sort(stable=True, descending=largest).indices[:, :k])
            assert_picks(kth, x, x.sort(stable=True).indices[:, k - 1 : k])


@slow
@pytest.mark.parametrize("length", [1, 40, 2500, 9000])
def test_medians_with_no_some_and_only_nans(device_shape, length):
    x = torch.randn(4, length)
    x[1, length // 2], x[2, ::3], x[3] = torch.nan, torch.nan, torch.nan
    for median in (torch.median, torch.nanmedian):
        with on_device_only():
            values, indices = median(x.to("ocl"), 1)
        for picked in values.cpu(), x.gather(1, indices.cpu()[:, None])[:, 0]:
            torch.testing.assert_close(picked, median(x, 1).values, rtol=0, atol=0, equal_nan=True)
    assert_matches_cpu(torch.median, torch.randint(50, (length,)))
    assert_matches_cpu(lambda x: x.mode(1).values, torch.randint(9, (3, length)).float())


def test_running_sums_of_any_shape(device_shape):
    """Whole numbers have exact sums."""
    choose = random.Random(0)
    shapes = [(1, 70_000, 1), (2, 20_481, 1), (9, 8192, 1), (700, 3, 1), (5, 1000, 1), (2, 9000, 3), (1, 300, 259)]
    shapes += [(choose.randint(1, 9), choose.randint(1, 700), choose.randint(1, 40)) for _ in range(8)]
    for sizes in shapes:
        x = torch.randint(-9, 10, sizes).float()
        assert_matches_cpu(torch.cumsum, x, 1, rtol=0, atol=0)
    assert_matches_cpu(torch.cumsum, torch.ones(9001)[1:], 0, rtol=0, atol=0)


@slow
@pytest.mark.parametrize("sizes", [(1, 600_000, 1), (70, 19, 2), (2, 20_000, 5), (2, 3000, 40)])
def test_other_scans(device_shape, sizes):
    x = torch.randn(sizes)
    assert_matches_cpu(torch.cummax, (x + torch.arange(sizes[1])[:, None] / 500).round(), 1)
    assert_matches_cpu(torch.cumsum, x > 0, 1)
    assert_matches_cpu(torch.cumprod, 1 + x / 1000, 1)
    assert_matches_cpu(torch.logcumsumexp, x, 1)
    assert_matches_cpu(torch.cumsum, x.round().half(), 1)


@pytest.mark.parametrize("density", [0, 0.001, 0.5, 1])
def test_nonzero_and_masked_select(device_shape, density):
    for length in (1, 33, 8192, 40_001):
        mask = torch.rand(length + 1) < density
        for own in mask[:-1], mask[1:]:
            assert_matches_cpu(torch.nonzero, own)
            assert_matches_cpu(torch.masked_select, torch.randn(length), own)


@pytest.mark.parametrize(
    "dtype", [torch.float32, *(pytest.param(d, marks=slow) for d in (torch.half, torch.int64, torch.bool))]
)
def test_runs_that_cross_tiles(device_shape, dtype):
    values = torch.tensor([0.0, -0.0, 1.0, torch.nan if dtype.is_floating_point else 2.0]).to(dtype)
    for length in (0, 1, 8192, 40_001):
        x = values[torch.randint(4, (length + 1,))][1:]
        assert_matches_cpu(torch.unique_consecutive, x)
    assert_matches_cpu(torch.unique_consecutive, x[::2], return_inverse=True, return_counts=True)


@slow
def test_compactions_of_other_layouts_and_dtypes(device_shape):
    x = torch.randn(130, 3, 70).relu().permute(2, 0, 1)
    assert_matches_cpu(torch.nonzero, x)
    assert_matches_cpu(torch.nonzero, torch.randint(-128, 128, (20_000,), dtype=torch.int8) & -127)
    assert_matches_cpu(torch.masked_scatter, x.contiguous(), x > 0, torch.randn(x.numel()))
    for size in (0, 9000, 30_000):
        assert_matches_cpu(lambda x, size=size: torch.nonzero_static(x, size=size).contiguous(), x)
    for dtype in (torch.half, torch.complex64, torch.complex128):
        assert_matches_cpu(torch.masked_select, x.to(dtype), x[0] > 0)


@slow
@pytest.mark.parametrize("low, high", [(5, 6), (-300, 300), (-(1 << 30), 1 << 30), (-(1 << 31), 1 << 31)])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_unique_of_any_range(device_shape, low, high, dtype):
    x = torch.randint(low, high, (70_000,), dtype=dtype)
    x[:2] = torch.tensor([low, high - 1])
    assert_matches_cpu(torch.unique, x)
    assert_matches_cpu(torch.unique, x + (1 << 60) * (dtype == torch.int64), return_inverse=True, return_counts=True)


@pytest.mark.parametrize("bins", [7, pytest.param(4096, marks=slow), pytest.param(20_000, marks=slow)])
def test_bincount(device_shape, bins):
    assert_matches_cpu(torch.bincount, torch.randint(bins, (70_001,)))


@slow
def test_a_seed_keeps_its_permutation(device_shape):
    """The sums are of the permutations that a sort of whole 64-bit keys gives."""
    for n, expected in (60, 48307), (16000, 1024340298292), (300000, 6751521440172603):
        torch.manual_seed(0)
        permutation = torch.randperm(n, device="ocl").cpu()
        assert permutation.sort().values.equal(torch.arange(n))
        assert (permutation * torch.arange(n)).sum() == expected
