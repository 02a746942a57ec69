"""What we have not run on hardware serves only where it has proved itself."""

from dataclasses import replace
from unittest import mock

import pytest
import torch
from gemm.test_backends import BOUNDS, error_of, operand
from support import card, emulated_units, pose_as

from torch_ocl import gemm
from torch_ocl.attention.solvers import matrix as attention
from torch_ocl.attention.solvers import trial as attention_trial
from torch_ocl.attention.tunable import Problem
from torch_ocl.gemm import backends
from torch_ocl.gemm.backends import trial, units
from torch_ocl.plan import Builder, Settings
from torch_ocl.runtime import cache, devices, features, outcomes, programs, settings, templates
from torch_ocl.runtime.limits import limited
from torch_ocl.targets.profiles import profiles
from torch_ocl.tuning.checker import WrongResult

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
RX7900 = profiles()["rx7900"].capabilities
SIZES = {"batch": 1, "heads": 1, "key_heads": 1, "queries": 64, "keys": 64, "head_size": 64, "value_size": 64}
ATTENTION = Problem(**SIZES, dtype=F16, is_causal=False, has_bias=False, role="forward")


@pytest.fixture(autouse=True)
def no_outcomes(monkeypatch, tmp_path):
    devices.device().builder()
    monkeypatch.setattr(outcomes, "_known", {})
    monkeypatch.setenv("PYTORCH_OCL_CACHE_DIR", str(tmp_path))


@pytest.fixture
def verdicts(monkeypatch):
    """Makes the device an RX 7900, whose trials take their speedups or errors from this list."""
    waiting = []

    def speedup(*_):
        if isinstance(verdict := waiting.pop(0), Exception):
            raise verdict
        return verdict

    monkeypatch.setattr(devices.Device, "capabilities", RX7900)
    monkeypatch.setattr(units, "speedup", speedup)
    monkeypatch.setattr(attention, "speedup", speedup)
    yield waiting
    assert not waiting


def serves(dtype=F16, device=RX7900, **chosen):
    return backends.MMA.applies(Builder(device, Settings(**chosen)), dtype)


@pytest.mark.parametrize("speedup, expected", [(2.0, True), (1.05, False), (0.5, False)])
def test_a_unit_must_be_faster_and_the_outcome_outlasts_the_process(verdicts, speedup, expected):
    verdicts.append(speedup)
    assert serves() == expected
    outcomes._known.clear()
    assert serves() == expected


def test_each_dtype_level_and_driver_has_its_own_trial(verdicts, monkeypatch):
    verdicts += [WrongResult("it flushed"), 3, 2, 0.9]
    with pytest.warns(UserWarning, match="will not use the mma back end on wmma_gfx11 for float16.*it flushed"):
        assert not serves(F16)
    assert [serves(BF16), serves(F32, precision="high"), serves(F32, precision="highest")] == [True, True, False]
    verdicts.append(2)
    monkeypatch.setattr(devices.Device, "capabilities", updated := replace(RX7900, driver="a newer one"))
    assert serves(F16, updated)


def test_attention_needs_the_products_trial_and_its_own(verdicts):
    verdicts += [2, 2, 0.8, 0.8]
    problems = ATTENTION, replace(ATTENTION, role="key_gradient"), replace(ATTENTION, dtype=BF16)
    assert [attention.Mma().applies(Builder(RX7900), problem) for problem in problems] == [True, False, False]


def test_a_trial_without_memory_is_tried_again(verdicts):
    verdicts += [torch.OutOfMemoryError()] * 3 + [2]
    assert [serves() for _ in range(4)] == [False, False, False, True]


def test_a_trial_that_ends_its_process_is_not_tried_for_ever():
    def crash():
        raise SystemExit

    for _ in range(2):
        with pytest.raises(SystemExit), mock.patch.object(cache, "write", first_only(cache.write)):
            outcomes.passes(RX7900, "a crash", crash)
    assert not outcomes.passes(RX7900, "a crash", crash)


def first_only(function):
    """A process that has crashed writes no more."""
    calls = iter([function])
    return lambda *arguments: next(calls, lambda *_: None)(*arguments)


def test_no_timing_decides_in_deterministic_mode(verdicts):
    assert not serves(deterministic=True) and serves(device=card(86), deterministic=True)


def test_a_trial_is_under_none_of_the_users_modes_and_leaves_their_errors(monkeypatch):
    def speedup(*_):
        sound.cpu()
        return 0 if torch.is_autocast_enabled("cpu") else 2

    sound = torch.ones(1).ocl()
    torch.zeros(2, device="ocl")[torch.tensor([5], device="ocl")]
    with monkeypatch.context() as patch, torch.autocast("cpu"):
        patch.setattr(devices.Device, "capabilities", RX7900)
        patch.setattr(units, "speedup", speedup)
        assert serves()
    with pytest.raises(IndexError):
        torch.ocl.synchronize()


def sabotage(monkeypatch, right, wrong):
    """Edits what the device builds from now on."""
    monkeypatch.setattr(devices.device().programs, "_kernels", {})
    monkeypatch.setattr(programs, "render", lambda spec: templates.render(spec).replace(right, wrong))


@pytest.mark.slow
def test_the_products_trial_passes_a_right_unit_but_none_that_flushes_subnormals(monkeypatch):
    monkeypatch.setattr(trial, "TIMED_SIZE", 128)
    monkeypatch.setattr(trial, "CHECKED_DEPTH", 64)
    with emulated_units("wmma_gfx12"):
        assert 0 < trial.speedup(backends.MMA, F16, 1, 0) < 1
        sabotage(monkeypatch, "decode_float16_1(bits)\n", "decode_float16_1((bits) & 0x7c00 ? (bits) : 0)\n")
        with pytest.raises(WrongResult):
            trial.speedup(backends.MMA, F16, 1, 0)


@pytest.mark.slow
def test_attentions_trial_passes_a_right_unit_but_none_that_swaps_wrongly(monkeypatch):
    monkeypatch.setattr(attention_trial, "HEADS", 1)
    monkeypatch.setattr(attention_trial, "LENGTH", 70)
    with emulated_units("wmma_gfx12"):
        assert 0 < attention_trial.speedup(attention.Mma(), ATTENTION, 64, settings.current(), 0) < 1
        sabotage(monkeypatch, "values[UNIT_LANE ^ mask]", "values[UNIT_LANE]")
        with pytest.raises(WrongResult):
            attention_trial.speedup(attention.Mma(), ATTENTION, 64, settings.current(), 0)


def proved(**claimed):
    device = devices.device()
    gpu = replace(device.capabilities, kind="gpu", **claimed)
    return features.proved(gpu, device.programs, lambda: device.context)


def needs_trials():
    if devices.device().hardware.target != "pocl" or "subgroup" in devices.device().handle.extensions:
        pytest.skip("this needs a PoCL without sub-groups")


def test_a_feature_that_does_not_build_is_left_out_and_the_others_stay():
    needs_trials()
    device = proved(shuffle_width=8, packed_dots=True)
    assert (device.shuffle_width, device.packed_dots) == (0, True)


def test_a_feature_that_gives_wrong_answers_is_left_out(monkeypatch):
    needs_trials()
    sabotage(monkeypatch, "as_ushort2(a)", "as_ushort2(a & 0x7c00 ? a : 0)")
    assert not proved(packed_dots=True).packed_dots


@pytest.mark.parametrize("rows, depth", [(1, 1032), (3, 520)])
def test_the_thin_product_with_packed_dots(monkeypatch, rows, depth):
    device, thin = devices.device(), next(solver for solver in gemm.SOLVERS if solver.name == "thin")
    pose_as(monkeypatch, replace(device._fixed, packed_dots=True))
    a, b = operand(rows, depth, True, F16), operand(75, depth, True, F16)
    with limited(kind="gpu", packed_dots=True, ptx=0):  # NVIDIA's own header has none
        assert error_of(thin, {}, a, b) < BOUNDS[F16]
    assert any(dict(spec.kernel.constants).get("uses_dots") for spec in device.programs.specs.values())
