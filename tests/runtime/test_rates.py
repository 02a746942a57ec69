"""A GPU is measured on its first plan, and only a lasting, large difference changes its estimates."""

import random
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from support import card

from torch_ocl.plan import Capabilities
from torch_ocl.runtime import builders, cache, devices, drivers, measurement, rates
from torch_ocl.runtime.measurement import MeasurementError, Rates
from torch_ocl.runtime.templates import PACKAGE
from torch_ocl.targets.profiles import profiles
from torch_ocl.tuning import system_db
from torch_ocl.tuning.records import device_key

H100 = card(90, compute_units=132, clock_mhz=1980)
GPU = Capabilities()
FULL = rates.fixed(GPU)
MINUTE, DAY = 60, 86_400


def times(factor):
    return Rates(FULL.flops * factor, FULL.bandwidth * factor)


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))


@pytest.fixture
def start(monkeypatch):
    """Starts a process, later, on a device that runs at this share of its speed: its scale, and whether it measured."""
    clock = SimpleNamespace(now=1e9)
    monkeypatch.setattr(rates, "time", SimpleNamespace(time=lambda: clock.now))

    def started(seconds_later, speed):
        clock.now += seconds_later
        measured = []
        best = rates.current(GPU, lambda: measured.append(speed) or times(speed))
        return rates.corrected(GPU, best).arithmetic_scale, bool(measured)

    return started


@pytest.fixture
def new_gpu(monkeypatch):
    """Makes the device that is here anew, as a GPU with far more compute units than its speed allows."""
    handle, describe = devices.device(0).handle, drivers.describe
    monkeypatch.delenv(devices.PLAN_FOR, raising=False)
    monkeypatch.setattr(drivers, "describe", lambda handle: replace(describe(handle), kind="gpu", compute_units=4096))
    return lambda: devices.Device(0, handle)


def test_the_fitted_figures_stand_on_an_h100():
    assert (H100.multiprocessors, H100.cycles_per_second, H100.bandwidth) == (132, 1980e6, 132 * 20e9)
    for share in (1, 0.5):
        assert rates.corrected(H100, Rates(60e12 * share, 2.9e12 * share)) == H100


@pytest.mark.parametrize("name", profiles())
def test_a_profiles_fixed_figures_are_near_its_peak(name):
    profile = profiles()[name]
    fixed = rates.fixed(profile.capabilities)
    assert 0.45 < fixed.flops / profile.peak_flops < 1.05
    assert 0.4 < fixed.bandwidth / profile.peak_bandwidth < 2.5


def test_corrected_rates_are_near_the_measured_and_change_no_key():
    draw = random.Random(0)
    for _ in range(200):
        measured = Rates(*(rate * 2 ** draw.uniform(-8, 8) for rate in FULL))
        device = rates.corrected(GPU, measured)
        assert 0.4 <= 256 * device.multiprocessors * device.cycles_per_second / measured.flops <= 2.5
        assert 0.4 <= device.bandwidth / measured.bandwidth <= 2.5
        assert (device_key(device), system_db.file_name(device)) == (device_key(GPU), system_db.file_name(GPU))


def test_a_busy_first_measurement_is_soon_put_right(start):
    assert start(0, 1 / 8) == (1 / 8, True)
    assert start(1, 1) == (1 / 8, False)
    assert start(MINUTE, 1) == (1, True)
    assert start(29 * DAY, 1 / 8) == (1, False)


def test_a_later_busy_measurement_changes_nothing_and_a_lasting_change_does(start):
    start(0, 1)
    assert [start(31 * DAY, 1 / 8) for _ in range(4)] == [(1, True)] * 3 + [(1 / 8, True)]


def test_a_slow_device_is_measured_ever_more_seldom(start):
    draw = random.Random(0)
    outcomes = [start(20 * MINUTE, draw.uniform(0.1, 0.15)) for _ in range(300)]
    assert {scale for scale, _ in outcomes} == {1 / 8}
    assert [index for index, (_, measured) in enumerate(outcomes) if measured] == [0, 1, 4, 76]


def test_processes_that_start_together_do_not_use_up_the_retries(start):
    start(0, 1 / 8)
    for _ in range(7):
        rates.store(GPU, times(1 / 8))
    assert start(MINUTE, 1) == (1, True)


def test_a_clock_set_back_a_damaged_file_and_clearing_the_cache_each_bring_a_new_measurement(start):
    start(0, 1)
    assert start(-DAY, 1) == (1, True)
    (file,) = cache.existing(rates.FOLDER)[0].iterdir()
    file.write_bytes(file.read_bytes()[:-3])
    assert start(1, 1 / 4) == (1 / 4, True)
    rates.forget()
    assert start(1, 1) == (1, True)


def test_the_first_plan_measures_and_the_next_process_does_not(new_gpu, monkeypatch):
    device, allocated = new_gpu(), torch.ocl.memory_stats()
    fixed = device.capabilities
    assert fixed.arithmetic_scale == 1
    planned = device.builder().device
    assert planned == device.capabilities and planned.cycles_per_second < fixed.cycles_per_second / 2
    assert torch.ocl.memory_stats() == allocated
    monkeypatch.setattr(devices, "measure", None)
    assert new_gpu().builder().device == planned


def test_deterministic_mode_keeps_to_the_fixed_figures(new_gpu, monkeypatch):
    measured = []
    monkeypatch.setattr(devices, "measure", lambda *_: measured.append(1) or FULL)
    device = new_gpu()
    fixed = device.capabilities
    for is_deterministic, count in ((True, 0), (False, 1), (True, 1)):
        monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda chosen=is_deterministic: chosen)
        assert (device.builder().device == fixed, len(measured)) == (is_deterministic, count)


def test_a_profile_is_not_measured(new_gpu, monkeypatch):
    monkeypatch.setattr(devices, "measure", None)
    monkeypatch.setenv(devices.PLAN_FOR, "uhd620")
    assert new_gpu().builder().device.multiprocessors == 3


@pytest.mark.parametrize("fault", [("out[slot] = sum;", ""), ("__kernel", "no such word")])
def test_kernels_that_do_nothing_or_do_not_build_leave_the_fixed_figures(new_gpu, monkeypatch, tmp_path, fault):
    (tmp_path / "faulty.cl").write_text(measurement.SOURCE.read_text().replace(*fault))
    monkeypatch.setattr(measurement, "SOURCE", tmp_path / "faulty.cl")
    device = new_gpu()
    with pytest.raises(MeasurementError):
        measurement.measure(device.context, device.hardware)
    assert device.builder().device.arithmetic_scale == 1


@pytest.mark.parametrize("rate", [1e3, 1e7, 1e12])
def test_a_rate_is_found_in_short_runs_among_pauses(monkeypatch, rate):
    clock, draw, runs = SimpleNamespace(now=0.0), random.Random(0), []
    monkeypatch.setattr(measurement, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def run(amount):
        runs.append(amount / rate)
        clock.now += 1e-4 + amount / rate + draw.choice([0, 0, 0.01])

    assert measurement.best_rate(run, lambda: None, 1) == pytest.approx(rate, rel=0.1)
    assert max(runs) < 2 * measurement.RUN_SECONDS and clock.now < 0.65


def test_no_planner_reads_the_drivers_own_figures():
    planners = ("kernels", "gemm", "conv", "attention", "ops", "video")
    files = [file for package in planners for file in (PACKAGE / package).rglob("*.py")]
    assert files and [file for file in files if re.search(r"\.(compute_units|clock_mhz)", file.read_text())] == []


def test_an_arc_gets_build_processes(monkeypatch):
    monkeypatch.delenv(builders.VARIABLE, raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(8), raising=False)
    assert [builders.pool_size(profiles()[name].capabilities) for name in ("arc-a770", "arc-b580")] == [4, 4]
