"""What each target makes of a driver's answers."""

from types import SimpleNamespace

import pytest

from torch_ocl import targets
from torch_ocl.plan import Capabilities
from torch_ocl.runtime import devices, limits
from torch_ocl.targets import queries

MAX_NUM_SUB_GROUPS, SUB_GROUP_SIZES, FLOAT_ATOMICS, IP_VERSION = 0x105C, 0x4108, 0x4231, 0x4250
KHRONOS = "cl_khr_subgroup_shuffle cl_ext_float_atomics"
XMX = f"{KHRONOS} cl_intel_subgroup_matrix_multiply_accumulate"


@pytest.fixture
def describe(monkeypatch):
    def described(target, extensions, answers=(), name="a GPU", kind="gpu", vendor_id=0, **known):
        monkeypatch.setattr(queries, "integers", lambda device, code, kind=None: dict(answers).get(code, ()))
        device = SimpleNamespace(extensions=extensions, max_work_group_size=1024, vendor_id=vendor_id, **known)
        return targets.TARGETS[target].describe(device, Capabilities(name=name, kind=kind, target=target))

    return described


def features(device):
    return device.isa, device.shuffle_width, device.float_atomics, device.packed_dots, device.matrix_units


@pytest.mark.parametrize(
    "name, wavefront, expected",
    [
        ("gfx803", 64, (0x803, 64, False, False, "none")),
        ("gfx90a:sramecc+:xnack-", 64, (0x90A, 64, True, True, "mfma")),
        ("gfx1010:xnack-", 32, (0x1010, 32, False, False, "none")),
        ("gfx1031", 32, (0x1031, 32, False, True, "none")),
        ("gfx1100", 32, (0x1100, 32, True, True, "wmma_gfx11")),
        ("gfx1100", 64, (0x1100, 0, True, True, "none")),
        ("gfx1201", 32, (0x1201, 32, True, True, "wmma_gfx12")),
        ("gfx1250", 32, (0x1250, 32, False, False, "none")),
        ("Ellesmere", 64, (0, 0, False, False, "none")),
    ],
)
def test_amd(describe, name, wavefront, expected):
    device = describe("amd", "cl_amd_device_attribute_query", name=name, wavefront_width_amd=wavefront)
    assert features(device) == expected


@pytest.mark.parametrize(
    "version, sizes, extensions, expected",
    [
        (0x0240_4009, (8, 16, 32), "cl_khr_subgroup_shuffle", (901, 8, False, False, "none")),
        (0x030D_C008, (8, 16, 32), XMX, (1255, 8, True, False, "xmx8")),
        (0x000C_0701, (8, 16, 32), XMX, (1255, 8, True, False, "xmx8")),  # the same card, by an older driver
        (0x0311_C004, (8, 16, 32), KHRONOS, (1271, 8, True, False, "none")),  # Meteor Lake
        (0x0500_4004, (16, 32), XMX, (2001, 16, True, False, "xmx16")),
        (0x0500_4004, (16, 32), "", (2001, 0, False, False, "none")),
    ],
)
def test_intel(describe, version, sizes, extensions, expected):
    answers = {IP_VERSION: (version,), SUB_GROUP_SIZES: sizes, FLOAT_ATOMICS: (7,)}
    assert features(describe("intel", extensions, answers)) == expected


def test_intels_runtime_for_cpus_is_not_taken_for_a_gpu(describe):
    answers = {IP_VERSION: (0x0500_4004,), SUB_GROUP_SIZES: (16, 32), FLOAT_ATOMICS: (7,)}
    assert describe("intel", XMX, answers, kind="cpu") == Capabilities(name="a GPU", kind="cpu", target="intel")


@pytest.mark.parametrize("target", ["portable", "mesa", "arm"])
@pytest.mark.parametrize(
    "extensions, answers, expected",
    [
        (KHRONOS, {MAX_NUM_SUB_GROUPS: (64,), FLOAT_ATOMICS: (3,)}, (16, True)),
        (KHRONOS, {SUB_GROUP_SIZES: (64, 32), MAX_NUM_SUB_GROUPS: (16,), FLOAT_ATOMICS: (1,)}, (32, False)),
        (KHRONOS, {MAX_NUM_SUB_GROUPS: (42,)}, (0, False)),
        (KHRONOS, {MAX_NUM_SUB_GROUPS: (0,)}, (0, False)),
        ("cl_khr_subgroup_shuffle_relative", {MAX_NUM_SUB_GROUPS: (64,), FLOAT_ATOMICS: (3,)}, (0, False)),
    ],
)
def test_any_driver_with_the_extensions(describe, target, extensions, answers, expected):
    device = describe(target, extensions, answers)
    assert (device.shuffle_width, device.float_atomics) == expected


def test_a_limit_offers_no_other_generations_unit(describe):
    device = describe("amd", "cl_amd_device_attribute_query", name="gfx1201", wavefront_width_amd=32)
    assert limits.apply(device, [("matrix_units", "wmma_gfx11")]) == device
    assert limits.apply(device, [("matrix_units", "none")]).matrix_units == "none"


def test_the_driver_answers_a_query_or_knows_nothing_of_it():
    handle, max_compute_units = devices.device().handle, 0x1002
    assert queries.integers(handle, max_compute_units) == (handle.max_compute_units,)
    assert queries.integers(handle, 0x7FFF) == ()


@pytest.mark.parametrize("vendor_id, registers", [(0x1002, 128), (0x13B5, 64), (0x8086, 64)])
def test_mesa_knows_whose_gpus_have_few_registers(describe, vendor_id, registers):
    device = describe("mesa", "", vendor_id=vendor_id)
    assert (device.target, device.registers) == ("mesa", registers)
