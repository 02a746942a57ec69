"""Every back end and tile that the device has, against float64."""

import itertools
import random

import pytest
import torch
from support import has_matrix_units, matrix_units, needs_a_cpu, needs_matrix_units, relative_error

from torch_ocl import gemm
from torch_ocl.gemm import solvers
from torch_ocl.gemm.backends import tiles
from torch_ocl.runtime import devices, launcher, settings
from torch_ocl.runtime.limits import limited

BOUNDS = {torch.float64: 1e-14, torch.float32: 3e-6, torch.float16: 5e-4, torch.bfloat16: 4e-3}
SOLVERS = {solver.name: solver for solver in gemm.SOLVERS}
BACKENDS = {
    "vectors": {"kind": "cpu", "vector_width": 8},
    "vectors of 16": {"kind": "cpu", "vector_width": 16},
    "tiles": {"kind": "gpu"},
    "tiles of 64 work-items": {"kind": "gpu", "work_group": 64},
    "thin": {},
    "thin for a GPU": {"kind": "gpu"},
    "mma": {},
    "wgmma": {},
}


# The emulator is slow to build, so tests/targets has the quick cases for it.
SLOW = ("tiles of 64 work-items",) + (() if has_matrix_units("mma") else ("mma",))


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in BACKENDS])
def solver(request):
    chosen = SOLVERS[request.param.split()[0]]
    if chosen.name == "vectors":
        needs_a_cpu()
    if chosen.name == "wgmma":  # its barriers cannot be emulated
        needs_matrix_units("wgmma")
    with matrix_units("mma") if chosen.name == "mma" else limited(**BACKENDS[request.param]):
        assert chosen.backend.applies(devices.device().builder(), torch.float32)
        yield chosen


def operand(rows, columns, along_k, dtype, batch=2):
    return torch.randn(batch, rows, columns).to(dtype) if along_k else torch.randn(batch, columns, rows).to(dtype).mT


def configs(solver, a, b):
    problem = gemm.Problem(len(a), a.shape[1], b.shape[1], a.shape[2], a.dtype, True, True, False)
    return solver.configs(devices.device().builder(), problem)


def error_of(solver, config, a, b, addend=None):
    def multiply(p, a, b, addend):
        out = p.empty((*a.sizes[:2], b.sizes[1]), a.dtype)
        operands = gemm.Operands(out, a, b, gemm.Epilogue(addend and addend.expand(out.sizes)))
        solver.plan(p, gemm.Problem.of(operands), config, operands)
        return out

    result = launcher.run(multiply, a.ocl(), b.ocl(), None if addend is None else addend.ocl())
    return relative_error(result, a.double() @ b.double().mT + (0 if addend is None else addend.double()))


@pytest.mark.parametrize("layouts", list(itertools.product([True, False], repeat=2)), ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.slow)], ids=str)
def test_each_layout_aligned_or_not(solver, layouts, dtype):
    for m, n, k in [(4, 136, 200), (3, 75, 603)] if solver.name == "thin" else [(136, 264, 200), (131, 275, 203)]:
        a, b = operand(m, k, layouts[0], dtype), operand(n, k, layouts[1], dtype)
        assert error_of(solver, configs(solver, a, b)[-1], a, b) < BOUNDS[dtype]


@pytest.mark.parametrize(
    ("dtype", "along_k"),
    [
        (torch.float16, True),
        *(pytest.param(torch.float32, along_k, marks=pytest.mark.slow) for along_k in (True, False)),
    ],
    ids=str,
)
def test_each_tile_with_a_bias(solver, dtype, along_k):
    m = 3 if solver.name == "thin" else 136
    a, b = operand(m, 2048, along_k, dtype, batch=1), operand(72, 2048, not along_k, dtype, batch=1)
    for config in configs(solver, a, b):
        assert error_of(solver, config, a, b, torch.randn(72).to(dtype)) < BOUNDS[dtype], config


def test_random_sizes(solver):
    sizes = random.Random(0)
    for _ in range(10):
        m, n, k = (2 * sizes.randint(1, most) + 1 for most in (1 if solver.name == "thin" else 200, 200, 300))
        a, b = operand(m, k, True, torch.float32), operand(n, k, False, torch.float32)
        assert error_of(solver, configs(solver, a, b)[0], a, b) < BOUNDS[torch.float32], (m, n, k)


@pytest.mark.parametrize("sizes", [(4, 40, 40, 40), (1, 700, 9, 20), (1, 9, 700, 20), (1, 9, 20, 700)], ids=str)
def test_large_operands_are_split_in_panels(sizes, monkeypatch):
    batch, m, n, k = sizes
    whole = 6 * batch * (m + n) * k
    monkeypatch.setattr(solvers, "workspace_bound", lambda device: whole // 3)
    a, b, bias = torch.randn(batch, m, k), torch.randn(batch, k, n), torch.randn(n)
    workspaces = []

    def multiply(p, a, b, bias):
        out = gemm.matmul(p, p.empty((batch, m, n), a.dtype), a, b, gemm.Epilogue(bias))
        workspaces.append(p.finish(out).workspace)
        return out

    with settings.scoped(emulate_passes=True):
        result = launcher.run(multiply, a.ocl(), b.ocl(), bias.ocl())
    assert relative_error(result, a.double() @ b.double() + bias) < BOUNDS[torch.float32]
    assert workspaces[0] < 0.75 * whole


@pytest.mark.parametrize("split_k", [0, 1, 2])
def test_the_portable_back_end_adds_a_long_sum_in_stretches(split_k):
    """In one stretch, the error of this many terms would be 8e-6."""
    a, b = torch.randn(2, 1, 33, 200_001)
    with limited(kind="gpu"):
        assert (
            error_of(SOLVERS["tiles"], {"tile_m": 32, "tile_n": 32, "split_k": split_k}, a, b, torch.randn(33)) < 1.5e-6
        )


def test_tiles_that_read_ahead(monkeypatch):
    monkeypatch.setattr(tiles, "_SHARES", tiles._ROOMY_SHARES)
    with limited(kind="gpu"):
        for k in (1, 7, 9, 603):
            a, b = operand(131, k, True, torch.float32), operand(141, k, False, torch.float32)
            config = {"tile_m": 128, "tile_n": 128, "split_k": 0}
            assert error_of(SOLVERS["tiles"], config, a, b, torch.randn(141)) < BOUNDS[torch.float32], k


@pytest.mark.parametrize("layouts", list(itertools.product([True, False], repeat=2)), ids=str)
def test_float64_on_matrix_units(layouts):
    needs_matrix_units("wgmma")
    for m, n, k in [(136, 264, 200), (131, 275, 203)]:
        a, b = operand(m, k, layouts[0], torch.float64), operand(n, k, layouts[1], torch.float64)
        for config in configs(SOLVERS["tiles"], a, b):
            assert error_of(SOLVERS["tiles"], config, a, b, torch.randn(n).double()) < BOUNDS[torch.float64], config


def test_thin_reads_many_short_rows():
    with limited(kind="gpu"):
        columns = 256 * devices.device().capabilities.multiprocessors + 37
        for k in (4, 68, 128):
            a, b = operand(3, k, True, torch.float32), operand(columns, k, True, torch.float32)
            assert error_of(SOLVERS["thin"], {}, a, b, torch.randn(columns)) < BOUNDS[torch.float32], k
