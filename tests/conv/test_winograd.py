"""Winograd on data that its transforms handle badly, against float64 and beside a plain solver."""

import functools
from dataclasses import replace

import pytest
import torch
from support import relative_error

from torch_ocl import conv
from torch_ocl.conv import reference
from torch_ocl.conv.solvers import SOLVERS, winograd, winograd_check
from torch_ocl.plan import Builder, Capabilities
from torch_ocl.runtime import devices, launcher, settings
from torch_ocl.runtime.limits import limited
from torch_ocl.tuning import ranker, system_db
from torch_ocl.tuning.choice import plan_with
from torch_ocl.tuning.task import Task

slow = pytest.mark.slow
U, ONE_PRODUCT = 2**-24, (1 + 2**-22) ** 2 - 1
CHANNELS = 96
IMAGES, FILTERS = (4, CHANNELS, 11, 12), (CHANNELS, CHANNELS, 3, 3)


def solve(problem, first, second, solver="winograd", config=0, bias=None):
    geometry = problem.geometry
    task = Task(devices.device().builder(), geometry, [each for each in SOLVERS if each.name == solver], None)
    layout = torch.channels_last if problem.channels_last else torch.contiguous_format
    result = torch.full(geometry.written_sizes, 7.0).contiguous(memory_format=layout).ocl()

    def planner(p, first, second, result, bias):
        views = dict(zip(conv.geometry.ROLES[geometry.direction], (first, second, result), strict=True))
        plan_with(p, geometry, *task.resolve(task.candidates[config]), conv.geometry.Operands(**views, bias=bias))

    operands = (operand.contiguous(memory_format=layout).ocl() for operand in (first, second))
    launcher.run(planner, *operands, result, None if bias is None else bias.ocl())
    return result.cpu()


@pytest.fixture(
    params=[
        ("forward", False),
        pytest.param(("backward_data", True), marks=slow),
        pytest.param(("forward", True), marks=slow),
        pytest.param(("backward_data", False), marks=slow),
    ],
    ids=lambda case: "-".join(map(str, case)),
)
def problem(request):
    direction, channels_last = request.param
    torch.manual_seed(0)
    with limited(kind="gpu", matrix_units="none"):
        yield conv.Problem(IMAGES, FILTERS, padding=1, direction=direction, channels_last=channels_last)


@pytest.fixture(params=["as shipped", "always repairing", pytest.param("with no sample", marks=slow)])
def remedy(request, monkeypatch):
    """Doubtful tiles meet each remedy: repair, and the plain solver before and after the products."""
    if request.param == "always repairing":
        monkeypatch.setattr(winograd_check, "REPAIR_COST", 1)
    monkeypatch.setattr(winograd_check, "TILES_FOR_A_SAMPLE", 10**9 if request.param == "with no sample" else 64)


def sometimes(share, sizes):
    return torch.rand(sizes) < share


def spread(values, sigma):
    return values * (sigma * torch.randn_like(values)).exp()


def errors(problem, x, w, solver="winograd"):
    """Each element's, over its Σ|x||w|."""
    error = (solve(problem, x, w, solver) - reference.exact(problem, x, w)).abs()
    return torch.where(error == 0, 0, error / reference.exact(problem, x.abs(), w.abs()))


def test_ordinary_data_keeps_winograds_results(problem, monkeypatch):
    monkeypatch.setattr(winograd_check, "TILES_FOR_A_SAMPLE", 64)
    x, w = torch.randn(IMAGES).relu() * 1e-9, torch.randn(FILTERS) / 30
    result, exact = solve(problem, x, w), reference.exact(problem, x, w)
    assert (result - exact).norm() < reference.error_bound(torch.float32, "highest") * exact.norm()
    assert (result != solve(problem, x, w, "implicit_gemm")).float().mean() > 0.5
    monkeypatch.setattr(winograd_check.Check, "repair", lambda *_: None)
    assert (result != solve(problem, x, w)).float().mean() < 0.005


@slow
def test_the_longest_promised_sum_keeps_the_bound_by_norm():
    problem = conv.Problem((2, 16384 // 9, 8, 8), (32, 16384 // 9, 3, 3), padding=1)
    x, w = reference.random_operands(problem)
    with limited(kind="gpu", matrix_units="none"):
        error = relative_error(solve(problem, x, w), reference.exact(problem, x, w))
    assert error < reference.error_bound(torch.float32, "highest")


def test_one_product_keeps_its_bound(problem, remedy):
    identity = torch.zeros(FILTERS)
    identity[range(CHANNELS), range(CHANNELS), 1, 1] = torch.randn(CHANNELS)
    impulses = torch.zeros(IMAGES)
    impulses[:, 5, ::3, ::3] = torch.randn(4, 4, 4)
    for x, w in [(spread(torch.randn(IMAGES), 8), identity), (impulses, spread(torch.randn(FILTERS), 2))]:
        for scale in (1, 1e-15):
            assert errors(problem, x * scale, w).max() <= ONE_PRODUCT


def test_a_short_sum_keeps_the_bound_of_its_terms(problem, remedy):
    """Two pixels meet the two small taps, whose products the other taps would swamp."""
    w = torch.randn(FILTERS).sign() + torch.randn(FILTERS) / 20
    w[..., 0, 0] /= 10
    w[..., 1, 1] /= 2
    for channels in (1, 2, 8, 24):
        x = torch.zeros(IMAGES)
        x[:, :channels, ::4, ::4] = x[:, :channels, 1::4, 1::4] = 1
        x *= 1 + torch.randn(IMAGES) / 50
        assert errors(problem, x, w).max() <= ONE_PRODUCT + (2 * channels - 1) * U


HARD_DATA = {
    "wide range": lambda x, w: (spread(x, 4), w),
    "wide filters": lambda x, w: (x, spread(w, 2)),
    "spikes": lambda x, w: (x * (1 + 300 * sometimes(3e-4, IMAGES)), w),
    "spikes on zero taps": lambda x, w: (x * (1 + 1e6 * sometimes(1e-4, IMAGES)), w * sometimes(0.95, FILTERS)),
    "large mean": lambda x, w: (x + 1000, w - w.mean((2, 3), keepdim=True)),
    "pruned": lambda x, w: (spread(x, 2), w * sometimes(0.1, FILTERS)),
    "tiny": lambda x, w: (spread(x, 3) * 1e-25, w * sometimes(0.5, FILTERS)),
    "near overflow": lambda x, w: (x.sign() * 3e38, w / 1000),
}


@pytest.mark.parametrize("name", HARD_DATA)
def test_hard_data_errs_about_as_a_plain_sum_does(problem, remedy, name):
    x, w = HARD_DATA[name](torch.randn(IMAGES), torch.randn(FILTERS))
    assert errors(problem, x, w).max() <= ONE_PRODUCT + 2 * errors(problem, x, w, "implicit_gemm").max()


def test_small_integers_are_exact(problem, remedy):
    x, w = (torch.randint(-9, 10, sizes).float() for sizes in (IMAGES, FILTERS))
    assert torch.equal(solve(problem, x, w).double(), reference.exact(problem, x, w))


def assert_special_values_land_plainly(problem, config=0):
    run = functools.partial(solve, problem, config=config)
    for spoiled, specials in [(0, [torch.inf, -torch.inf]), (0, [torch.nan]), (1, [torch.inf, torch.nan]), (0, [])]:
        operands = reference.random_operands(problem)
        for place, value in enumerate(specials):
            operands[spoiled][place, 3, place, 1] = value
        if not specials:
            operands[spoiled].fill_(torch.nan)
        result, expected = run(*operands), solve(problem, *operands, "implicit_gemm")
        assert not expected.isfinite().all()
        torch.testing.assert_close(result, expected, rtol=0, atol=1e-3, equal_nan=True)


def test_infinities_and_nans_land_where_a_plain_solver_puts_them(problem, remedy):
    assert_special_values_land_plainly(problem)


@slow
@pytest.mark.parametrize("config", [0, 1])
@pytest.mark.parametrize("direction", conv.geometry.ROLES)
def test_infinities_and_nans_below_highest(kernel_kind, direction, config):
    with limited(matrix_units="none"), settings.scoped(precision="default"):
        problem = conv.Problem((2, 24, 9, 11), (16, 24, 3, 3), padding=1, direction=direction)
        assert_special_values_land_plainly(problem, config)


@slow
def test_each_run_of_images_has_its_own_remedy_and_the_bias(problem, remedy, monkeypatch):
    monkeypatch.setattr(winograd, "images_at_once", lambda *_: 1)
    x, w, bias = torch.randn(IMAGES), torch.randn(FILTERS), torch.randn(CHANNELS)
    x[1], x[2, 0, 0, 0] = torch.nan, torch.inf
    expected = (reference.exact(problem, x, w) + bias.view(-1, 1, 1)).float()
    torch.testing.assert_close(solve(problem, x, w, bias=bias), expected, rtol=0, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize("direction", ["forward", "backward_data"])
def test_immediate_mode_chooses_it_for_many_channels_without_matrix_units(direction):
    measured = next(device for device in system_db.files().values() if device.is_gpu)
    masked = replace(measured, matrix_units="none")
    for device, batch, channels, wins in [
        (masked, 64, 256, True),
        (Capabilities(), 64, 256, True),
        (masked, 64, 64, False),
        (masked, 1, 256, False),
        (measured, 64, 256, False),
    ]:
        problem = conv.Problem((batch, channels, 16, 16), (channels, channels, 3, 3), padding=1, direction=direction)
        times = ranker.learned(Task(Builder(device), problem.geometry, SOLVERS, None))
        assert (min(times, key=times.get).solver == "winograd") == wins, (device.name, batch, channels)
