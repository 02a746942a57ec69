"""On no profile does a solver plan a launch that would take over half a second at the card's peak."""

import functools
import math
from dataclasses import replace

import pytest

from torch_ocl.plan import Builder, Settings
from torch_ocl.runtime import rates
from torch_ocl.runtime.measurement import Rates
from torch_ocl.targets.profiles import profiles
from torch_ocl.tuning.problem import parse
from torch_ocl.tuning.task import Task

LONGEST_SECONDS = 0.5
PRODUCT = "gemm batch=1 m=11000 n=11000 k=4096 dtype={} a_along_k=1 b_along_k=0 is_ready=0"
PRODUCT_FLOPS = 2 * 11000 * 11000 * 4096
DIRECTIONS = ("forward", "backward_data", "backward_weights")
PRODUCTS_IN_ROLE = {"forward": 2, "query_gradient": 3, "key_gradient": 3}  # the fewest that one launch does


def longest_launches(device, settings, key, flops, peak_flops):
    """For each candidate, the seconds of its longest launch. Launches that multiply share the work by their groups."""
    task, seconds = Task(Builder(device, settings), *parse(key), None), {}
    for candidate in task.candidates:
        launches = task.plan(candidate).launches
        own = [launch for launch in launches if {"first_tile", "first_group", "first_work_group"} & {*launch.arguments}]
        own = own or [launch for launch in launches if candidate.solver in launch.kernel.template]
        groups = [math.prod(launch.groups) for launch in own]
        has_units = dict(own[0].kernel.constants).get("UNIT_DTYPE")
        peak = peak_flops * (max(device.matrix_rate / 128, 1) if has_units else 1)
        work = flops / ((4 if candidate.config == "tile=4" else 2.25) if candidate.solver == "winograd" else 1)
        seconds[candidate] = work * max(groups) / sum(groups) / peak
    assert seconds
    return seconds


def assert_short(name, key, flops, deterministic):
    profile = profiles()[name]
    device = profile.capabilities
    if not deterministic:
        device = rates.corrected(device, Rates(profile.peak_flops, profile.peak_bandwidth))
    seconds = longest_launches(device, Settings(deterministic=deterministic), key, flops, profile.peak_flops)
    assert {candidate: time for candidate, time in seconds.items() if time > LONGEST_SECONDS} == {}, key


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("name", profiles())
def test_a_large_product(name, deterministic):
    for dtype in ("float32", "float16", "bfloat16"):
        assert_short(name, PRODUCT.format(dtype), PRODUCT_FLOPS, deterministic)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("name", profiles())
def test_long_attention(name, deterministic):
    for dtype, heads, queries, keys in (("float32", 1, 16384, 16384), ("float16", 1, 1024, 524_288)):
        for role, products in PRODUCTS_IN_ROLE.items():
            sides = (keys, queries) if role == "key_gradient" else (queries, keys)
            key = (
                f"attention dtype={dtype} batch=1 heads={heads} key_heads=1 queries={sides[0]} keys={sides[1]} "
                f"head_size=128 value_size=128 is_causal=0 has_bias=0 role={role}"
            )
            assert_short(name, key, 2 * products * heads * queries * keys * 128, deterministic)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("name", profiles())
def test_large_convolutions(name, deterministic):
    for dtype, batch, channels, side, taps in (("float32", 2, 512, 192, 3), ("float16", 32, 16, 512, 7)):
        for direction in DIRECTIONS:
            images = f"{batch}x{channels}x{side}x{side}"
            key = (
                f"conv input={images} weight={channels}x{channels}x{taps}x{taps} output={images} stride=1x1 "
                f"padding={taps // 2}x{taps // 2} dilation=1x1 groups=1 dtype={dtype} channels_last=0 "
                f"direction={direction}"
            )
            assert_short(name, key, 2 * batch * (channels * side * taps) ** 2, deterministic)


def test_a_measurement_shortens_the_launches_where_a_driver_overstates_its_units():
    profile = profiles()["uhd620"]
    overstated = replace(profile.capabilities, units_in_multiprocessor=1, multiprocessor_lanes=128)
    measured = rates.corrected(overstated, Rates(profile.peak_flops, profile.peak_bandwidth))
    longest = functools.partial(longest_launches, key=PRODUCT.format("float32"), flops=PRODUCT_FLOPS)
    assert max(longest(overstated, Settings(), peak_flops=profile.peak_flops).values()) > 2 * LONGEST_SECONDS
    assert max(longest(measured, Settings(), peak_flops=profile.peak_flops).values()) < LONGEST_SECONDS
