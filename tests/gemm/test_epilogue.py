"""A bias, an activation and a residual cost no launch of their own, on every back end."""

from dataclasses import replace
from unittest import mock

import pytest
import torch
from support import card, matrix_units, needs_a_cpu, needs_matrix_units, relative_error

from torch_ocl import gemm
from torch_ocl.gemm import backends, solvers
from torch_ocl.gemm.backends import tiled
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.product import Product
from torch_ocl.plan import Builder, Capabilities, Settings
from torch_ocl.plan.specs import Slots
from torch_ocl.runtime import devices, launcher, settings
from torch_ocl.runtime.limits import limited
from torch_ocl.tuning.task import WorkspaceWarning

F32, F16 = torch.float32, torch.float16
BOUNDS = {F32: 3e-6, F16: 5e-4}


def fused(out, bias, residual):
    statements = "y = (y < 0 ? 0.25f * y : y) + residual;"
    return gemm.Epilogue(bias.expand(out.sizes), statements=statements, inputs=(("residual", residual),))


def tensors(m, n, k, dtype=F32):
    """Sums, bias and residual are all of one size, so that each matters."""
    a, b = torch.randn(m, k) / k**0.25, torch.randn(n, k) / k**0.25
    return [tensor.to(dtype) for tensor in (a, b, torch.randn(n), torch.randn(n, m).T)]


def assert_right(planner, a, b, bias, residual):
    result = launcher.run(planner, a.ocl(), b.ocl(), bias.ocl(), residual.ocl())
    exact = torch.nn.functional.leaky_relu(a.double() @ b.double().T + bias, 0.25) + residual
    assert relative_error(result, exact) < BOUNDS[a.dtype]


def on_backend(backend, config, epilogue=fused):
    def planner(p, a, b, bias, residual):
        out = p.empty(residual.sizes, a.dtype)
        planes = 3 if backend is backends.GATHERING else 1  # it splits fp32 as it loads
        backend.multiply(
            p, Product(*map(Matrix.of, (a, b, out)), epilogue(out, bias, residual).map(Matrix.of), planes), config
        )
        return out

    return planner


def launches(planner, device, *operands):
    p = Builder(device)
    planner(p, *Slots().describe(operands))
    return len(p.launches)


TILES, VECTORS, THIN = backends.PLAIN
SMALL, WIDE, LONG = {"tile_m": 64, "tile_n": 64}, {"tile_m": 128, "tile_n": 64}, {"tile_m": 32, "tile_n": 32}
CASES = {
    "vectors": (VECTORS, {}, "cpu"),
    "thin for a CPU": (THIN, {}, "cpu"),
    "thin for a GPU": (THIN, {}, "gpu"),
    **{f"tiles, split {way}": (TILES, SMALL | {"split_k": way}, "gpu") for way in (0, 1, 2)},
    **{f"mma, split {way}": (backends.MMA, SMALL | {"split_k": way}, "mma") for way in (0, 1)},
    **{f"wgmma, split {way}": (backends.WGMMA, WIDE | {"split_k": way}, "wgmma") for way in (0, 1)},
    **{f"gathering, split {way}": (backends.GATHERING, WIDE | {"split_k": way}, "wgmma") for way in (0, 1, 2)},
    "long_sums": (backends.LONG_SUMS, LONG | {"split_k": 0}, "mma"),
}


def operands_for(backend, config):
    dtype = F32 if backend in backends.PLAIN or backend is backends.GATHERING else F16
    return tensors(3 if backend is THIN else 40, 52, 2048 if config.get("split_k") else 136, dtype)


@pytest.mark.parametrize("name", CASES)
def test_it_adds_no_launch(name):
    backend, config, kind = CASES[name]
    device = Capabilities(kind=kind) if kind in ("cpu", "gpu") else card(90)
    operands = operands_for(backend, config)
    plain = launches(on_backend(backend, config, lambda *_: gemm.Epilogue()), device, *operands)
    assert launches(on_backend(backend, config), device, *operands) == plain == 1 + bool(config.get("split_k"))


@pytest.mark.parametrize("name", CASES)
def test_its_values(name):
    backend, config, kind = CASES[name]
    if kind == "cpu":
        needs_a_cpu()
    if kind == "wgmma":
        needs_matrix_units(kind)
    with limited(kind=kind) if kind in ("cpu", "gpu") else matrix_units(kind):
        device = devices.device().capabilities
        if backend not in backends.PLAIN and device.work_group < backend.work_items(device):
            pytest.skip("this device's work-groups are too small")
        assert_right(on_backend(backend, config), *operands_for(backend, config))


def whole(p, a, b, bias, residual):
    out = p.empty(residual.sizes, a.dtype, order=(1, 0))  # so that the product is transposed
    return gemm.matmul(p, out, a, b.transpose(0, 1), fused(out, bias, residual))


@pytest.mark.parametrize("dtype", [F32, F16])
def test_many_split_sums_are_added_in_vectors(dtype):
    def planner(p, *operands):
        p.device = replace(p.device, compute_units=1)  # so that these results fill it
        with mock.patch.object(tiled, "_best_splits", return_value=11):
            out = on_backend(TILES, SMALL | {"split_k": 1})(p, *operands)
        assert dict(p.launches[-1].kernel.constants)["OUT"].width == 4
        return out

    with limited(kind="gpu"):
        assert_right(planner, *tensors(67, 100, 400, dtype))


def test_a_whole_addend_with_few_registers():
    a, b, _, addend = tensors(70, 131, 50)

    def planner(p, a, b, addend):
        out = p.empty(addend.sizes, a.dtype)
        product = Product(*map(Matrix.of, (a, b, out)), gemm.Epilogue(Matrix.of(addend)))
        TILES.multiply(p, product, SMALL | {"split_k": 0})
        return out

    with limited(kind="gpu", registers=64):
        result = launcher.run(planner, a.ocl(), b.ocl(), addend.ocl())
    assert relative_error(result, a.double() @ b.double().T + addend) < BOUNDS[F32]


def test_statements_wait_for_the_last_stretch():
    with limited(kind="gpu"):
        assert_right(on_backend(TILES, SMALL | {"split_k": 0}), *tensors(40, 52, 3 * TILES.longest_sum))


@pytest.mark.parametrize("sizes", [(700, 9, 20), (9, 700, 20), (9, 20, 700)], ids=str)
def test_statements_wait_for_the_last_pass_and_follow_panels(sizes, monkeypatch):
    m, n, k = sizes
    monkeypatch.setattr(solvers, "workspace_bound", lambda device: 2 * (m + n) * k)
    with settings.scoped(emulate_passes=True):
        assert_right(whole, *tensors(m, n, k))


def test_a_split_sum_with_statements_keeps_to_the_workspace_limit():
    specs = Slots().describe(tensors(40, 52, 2048))
    free, bound = Builder(Capabilities()), Builder(Capabilities(), Settings(workspace_limit=0))
    assert free.finish(whole(free, *specs)).workspace > 0
    with pytest.warns(WorkspaceWarning):
        assert bound.finish(whole(bound, *specs)).workspace == 0
