"""Every factorisation, on ill-conditioned, rank-deficient and badly scaled matrices."""

import random
from dataclasses import replace

import pytest
import torch
from linalg.residuals import CHECKS, TAKE_ANY_SHAPE, hard_matrices, needs_dtype, usual_bound
from support import pose_as

import torch_ocl
from torch_ocl.runtime import devices
from torch_ocl.runtime.limits import limited

each_check = pytest.mark.parametrize("name", CHECKS)


def check(name, *shapes, dtype=torch.float32):
    needs_dtype(dtype)
    for rows, columns in shapes:
        a = hard_matrices(rows, columns if name in TAKE_ANY_SHAPE else rows, dtype)
        CHECKS[name](a, usual_bound(a))


def random_shapes(count, least, most):
    draw = random.Random(0)
    return [(draw.randint(least, most), draw.randint(least, most)) for _ in range(count)]


@each_check
def test_residuals(name):
    check(name, (3, 3), (70, 70), *random_shapes(6, 5, 32))


@pytest.mark.parametrize("name", ["lu", "solve", "cholesky", "qr"])
def test_residuals_with_teams(name):
    with limited(kind="gpu"):
        check(name, (13, 13), (32, 21))


@pytest.mark.parametrize(
    ("rows", "columns", "dtype"),
    [
        (45, 45, torch.float32),
        pytest.param(70, 130, torch.complex64, marks=pytest.mark.slow),
        pytest.param(1100, 150, torch.float32, marks=pytest.mark.slow),
    ],
)
def test_lu_with_a_multiprocessor_for_each_column(rows, columns, dtype, monkeypatch):
    a = hard_matrices(rows, columns, dtype)
    pose_as(monkeypatch, replace(devices.device().capabilities, kind="gpu", compute_units=128 * len(a)))
    with torch_ocl.profile() as profile:
        CHECKS["lu"](a, usual_bound(a))
    assert "lu_update" in profile.table()


@each_check
def test_equal_elements(name):
    """Their rounding errors all have one sign and add up with the size, in LAPACK too."""
    CHECKS[name](torch.ones(1, 70, 70), 2 * 70 * torch.finfo().eps)


@pytest.mark.slow
@each_check
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64, torch.complex128], ids=str)
def test_every_dtype(kernel_kind, dtype, name):
    check(name, (1, 1), (2, 5), (4, 4), (7, 7), (45, 70), (67, 40), dtype=dtype)


@pytest.mark.slow
@each_check
def test_large(kernel_kind, name):
    check(name, (300, 257))


@pytest.mark.slow
@each_check
def test_random_shapes(name):

    check(name, *random_shapes(20, 1, 140))


@pytest.mark.slow
@pytest.mark.parametrize("name", TAKE_ANY_SHAPE)
@pytest.mark.parametrize("work_group", [64, 256, 1024])
def test_tall_panels(work_group, name):
    with limited(kind="gpu", work_group=work_group):
        a = torch.randn(1, 1100, 37)
        CHECKS[name](a, usual_bound(a))
