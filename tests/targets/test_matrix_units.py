"""One record serves GEMM, convolution and attention. A unit that the device lacks runs on the emulator."""

import random
from dataclasses import replace

import pytest
import torch
from conv.test_solvers import check
from gemm.test_backends import BOUNDS, error_of, operand
from ops.test_attention import assert_accurate, awkward_bias, operands, plans
from support import card, matrix_units, pose_as

from torch_ocl import conv, gemm, targets
from torch_ocl.gemm import backends
from torch_ocl.gemm.backends import self_test
from torch_ocl.plan import Builder, Capabilities
from torch_ocl.runtime import devices, limits
from torch_ocl.targets.matrix_unit import Digit, Fragment
from torch_ocl.tuning import trials

slow = pytest.mark.slow
MMA = next(solver for solver in gemm.SOLVERS if solver.name == "mma")
SMALLEST = {"tile_m": 64, "tile_n": 64, "split_k": 0}


def units(quick=(), but=()):
    names = [name for name in targets.MATRIX_UNITS if name not in ("wgmma", *but)]
    return pytest.mark.parametrize(
        "unit", [pytest.param(name, marks=() if name in quick else slow) for name in names], indirect=True
    )


@pytest.fixture
def unit(request, monkeypatch):
    monkeypatch.setattr(trials, "passes", lambda *_: True)  # a real unit is tested even where it is slow
    with matrix_units(request.param):
        yield request.param


@units(quick=("mma", "wmma_gfx11"))
def test_products(unit):
    """Three planes, one operand along k and one across, and edges in every direction."""
    a, b = operand(70, 75, True, torch.float32), operand(67, 75, False, torch.float32)
    assert error_of(MMA, SMALLEST, a, b, torch.randn(67)) < BOUNDS[torch.float32]


@units()
def test_products_in_the_largest_tile(unit):
    a, b = operand(136, 72, False, torch.float16), operand(136, 72, True, torch.float16)
    assert error_of(MMA, {"tile_m": 128, "tile_n": 128, "split_k": 0}, a, b) < BOUNDS[torch.float16]


@units()
def test_convolution(unit):
    problem = conv.Problem((2, 8, 7, 9), (20, 8, 3, 3), padding=1, dtype=torch.bfloat16)
    assert backends.split_backend(devices.device().builder(), torch.bfloat16) is backends.MMA
    check(problem, {"split_gemm"}, slice(-1, None))


@units(quick=("mma",), but=("wmma_gfx11", "xmx16", "xmx8"))
def test_long_sums(unit):
    if devices.device().capabilities.work_group < backends.LONG_SUMS.group_size:
        pytest.skip("this device's work-groups are too small")
    problem = conv.Problem((3, 3, 9, 12), (20, 3, 3, 3), padding=1, dtype=torch.float16, direction="backward_weights")
    assert backends.LONG_SUMS.applies(devices.device().builder(), torch.float16)
    check(problem, {"long_sums"}, slice(1))


@units()
def test_attention(unit):
    forward = plans(devices.device().capabilities, 70, 70, 32, torch.bfloat16)[0]
    assert dict(forward.launches[-1].kernel.constants)["tiling"].instruction == "mma"
    inputs = operands(1, 2, 1, 70, 45, 32, 24, dtype=torch.bfloat16)
    assert_accurate(*inputs, awkward_bias(1, 2, 70, 45, dtype=torch.bfloat16), dropout=0.25, is_causal=True)


@pytest.mark.parametrize("name", targets.MATRIX_UNITS)
def test_slots_and_lanes_reach_every_element(name):
    unit = targets.MATRIX_UNITS[name]

    def apply(terms, number):
        return sum(number // term.divisor % term.size * term.stride for term in terms)

    def position(fragment, axis, lane, element):
        slot = apply(fragment.element_slot(axis), element)
        return apply(fragment.lane_position(axis), lane) + apply(fragment.slot_position(axis), slot)

    for fragment, shape in ((unit.a, (16, 16)), (unit.b, (unit.n, 16)), (unit.c, (16, unit.n))):
        places = [(lane, element) for lane in range(unit.lanes) for element in range(fragment.count)]
        reached = {(position(fragment, "row", *place), position(fragment, "column", *place)) for place in places}
        assert reached == {(row, column) for row in range(shape[0]) for column in range(shape[1])}


def test_a_record_with_a_gap_is_refused():
    gapped = Fragment((Digit("row", 16), Digit("column", 2, 4)), (Digit("column", 8),))
    with pytest.raises(ValueError, match="fragment c"):
        replace(targets.MATRIX_UNITS["wmma_gfx11"], c=gapped)


@slow
def test_the_self_test_tells_a_right_unit_from_a_wrong_one(monkeypatch):
    with matrix_units("mma"):
        assert self_test.find_fault(backends.MMA, 0) is None
        monkeypatch.setattr("torch_ocl.gemm.backends.units.unit_dtype", lambda dtype: "float16")
        assert self_test.find_fault(backends.MMA, 0) == "its result was wrong"


def test_a_unit_that_fails_its_self_test_is_not_used(monkeypatch):
    monkeypatch.setattr(self_test, "find_fault", lambda backend, index: "its result was wrong")
    pose_as(monkeypatch, card(90, name="a faulty card"))
    with pytest.warns(UserWarning, match="failed its self-test"):
        assert backends.split_backend(devices.device().builder(), torch.bfloat16) is None


def test_a_masked_unit_is_not_tested_for_the_sake_of_stored_records(monkeypatch):
    """The ranker plans for the devices in the find-db. One may be this very card, without the mask."""
    tested, unmasked = [], card(90, name="a sound card")
    monkeypatch.setattr(self_test, "find_fault", lambda backend, index: tested.append(backend))
    pose_as(monkeypatch, unmasked)
    with limits.limited(matrix_units="none"):
        assert backends.WGMMA.applies(Builder(unmasked), torch.bfloat16) and not tested
    assert backends.WGMMA.applies(Builder(unmasked), torch.bfloat16) and tested == [backends.WGMMA]


def test_limits_grant_no_feature():
    draw = random.Random(0)
    for _ in range(200):
        device = draw.choice([Capabilities(), card(75), card(86), card(90), card(100)])
        masks = [("ptx", draw.choice([0, 75, 86, 90, 120])), ("matrix_units", draw.choice(["none", "mma", "wgmma"]))]
        lesser = limits.apply(device, draw.sample(masks, draw.randint(1, 2)))
        assert lesser.matrix_units in targets.offered_units(device)
        assert lesser.isa <= device.isa and lesser.shuffle_width <= device.shuffle_width
        assert lesser.isa >= 80 or lesser.matrix_units == "none"
    assert limits.apply(card(90), [("matrix_units", "mma")]).matrix_units == "mma"
    assert targets.of(card(90)).header(limits.apply(card(90), [("ptx", 0)])) == "targets/portable/header.cl"
