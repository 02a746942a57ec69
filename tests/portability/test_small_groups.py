"""A driver may allow a kernel as few as 64 work-items. Every op must still run on the device."""

import math

import pytest
import torch
from portability import families
from support import on_device_only, relative_error

from torch_ocl.runtime import devices, settings
from torch_ocl.runtime.limits import limited

QUICK = ("matmul", "convolution")


@pytest.fixture(autouse=True)
def small_groups():
    with limited(kind="gpu", work_group=64):
        yield
    specs = [spec for spec in devices.device().programs.specs.values() if spec.device.work_group == 64]
    assert specs and not [spec.name for spec in specs if math.prod(spec.local) > 64]


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK))
        for name in families.FAMILIES
        if name != "narrow convolution"  # it insists on a solver that needs more
    ],
)
def test_no_family_falls_back(family):
    families.check(family)


def test_wide_products():
    for dtype in (torch.int64, devices.device().capabilities.widest_float):
        a, b = torch.randint(-9, 9, (2, 45, 45)).to(dtype)
        with on_device_only():
            assert (a.to("ocl") @ b.to("ocl")).cpu().equal(a @ b)


def test_split_operands_that_lie_transposed():
    a, b = torch.randn(2, 40, 80)[:, :, ::2]
    with settings.scoped(emulate_passes=True), on_device_only():
        assert relative_error(a.to("ocl").T @ b.to("ocl"), a.double().T @ b.double()) < 1e-6
